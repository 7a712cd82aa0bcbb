"""A prefetcher that uploads each batch on a stream of its own. Without --mended, it races."""

import sys

import torch

is_mended = "--mended" in sys.argv
main, side = torch.cuda.current_stream(), torch.cuda.Stream()
total = torch.zeros(1024, device="cuda")

for value in (1.0, 10.0, 100.0):
    source = torch.full((1024,), value).pin_memory()
    with torch.cuda.stream(side):
        batch = source.to("cuda", non_blocking=True)
    if is_mended:
        main.wait_stream(side)
        batch.record_stream(main)
    total += batch

print(total[0].item())
