from torch_ampdev import shapes_only

# The mode is fixed at import, so test_mode.py runs these in a process of their own.
collect_ignore = [] if shapes_only.is_on() else ["inside"]
