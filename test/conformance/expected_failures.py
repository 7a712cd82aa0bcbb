"""Every conformance case that is known to fail, with the reason. Each must fail."""

from fnmatch import fnmatchcase

import pytest
import torch

EXPECTED_FAILURES = {
    "It compiles a CUDA kernel.": ["op:jiterator_*", "layout:jiterator_*"],
    "The op is a composite whose inner ops are autocast, and FakeTensor does not run those.": [
        *(["autocast:ldexp-fp16"] if torch.__version__ >= "2.11" else []),
        "autocast:mvlgamma.*-fp16",
        "autocast:pinverse-fp32",
        "autocast:linalg.pinv-fp32",
        "autocast:linalg.pinv.hermitian-fp32",
    ],
    "CUDA's kernel calls sum, which is autocast. An H100 gave fp32, and FakeTensor says fp16.": [
        "autocast:trace-fp16"
    ],
    "Autocast hands QR an fp16 matrix. CUDA has no such kernel, which FakeTensor ignores.": [
        "autocast:svd_lowrank-fp32",
        "autocast:pca_lowrank-fp32",
    ],
}
if torch.__version__ < "2.12":  # Their random samples are others.
    EXPECTED_FAILURES |= {
        "A saturated gate magnifies rounding. The stock CPU path in fp16 is farther from fp32.": [
            "module:nn.GRU-train-fp16"
        ],
        "Weights and sums are in fp16, as on CUDA, and end 6 units from the formula's.": [
            "op:grid_sampler_3d-fp16"
        ],
    }
if torch.__version__ >= "2.14":
    EXPECTED_FAILURES["The window's gradient sums bf16 products that cancel, and is 4.5% off."] = [
        "op:stft-bf16"
    ]


def case(suite, name, *values):
    """A pytest parameter, marked if `suite:name` matches a pattern above."""
    marks = [
        pytest.mark.xfail(reason=reason, strict=True)
        for reason, patterns in EXPECTED_FAILURES.items()
        if any(fnmatchcase(f"{suite}:{name}", pattern) for pattern in patterns)
    ]
    return pytest.param(*values, id=name, marks=marks)
