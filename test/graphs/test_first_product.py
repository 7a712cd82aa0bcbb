import os
import subprocess
import sys

PROGRAM = """
import torch

square = torch.ones(4, 4, device="cuda")
for rows in (0, 4):
    try:
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            square[:rows] @ square + 1
        print("captured")
    except RuntimeError:
        print("refused")
"""


def test_only_a_product_that_calls_cublas_needs_its_handle():
    """It takes a new process, since a handle outlives its thread."""
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        env=os.environ | {"AMPDEV_AS_CUDA": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.stdout.split() == ["captured", "refused"], result.stderr
