import random

import pytest

from torch_ampdev.fit.peak import Peak
from torch_ampdev.fit.sites import Site


@pytest.mark.parametrize(("seed", "events"), [(0, 10), (1, 999), (2, 1001), (3, 5000)])
def test_the_peak_holds_what_was_live_when_it_was_first_reached(seed, events):
    draw, peak, live, states = random.Random(seed), Peak(), {}, []
    for event in range(events):
        address = draw.randrange(30)
        if live.pop(address, None):
            peak.free(address, reserved=event)
        else:
            live[address] = (512 * draw.randrange(1, 9), event)
            site = Site(1, "forward", "activations", None, "file.py", event)
            peak.allocate(address, live[address][0], event, site, is_workspace=False)
        states.append(sorted(live.values()))

    highest = max(states, key=lambda state: sum(size for size, _ in state))
    assert sorted((block.size, block.site.line) for block in peak.blocks()) == highest
    assert peak.allocated == sum(size for size, _ in highest)
    assert min(events, 500) <= len(peak.timeline) <= 1000
    assert max(point["allocated"] for point in peak.timeline) == peak.allocated
    assert peak.timeline[-1]["reserved"] == peak.reserved == events - 1
