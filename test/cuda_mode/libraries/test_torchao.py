import torch
from torchao.quantization import Int4WeightOnlyConfig, quantize_


def test_int4_weights_stay_near_the_bf16_ones():
    model = torch.nn.Sequential(torch.nn.Linear(1024, 64, bias=False)).to("cuda", torch.bfloat16)
    x = torch.randn(2, 1024, device="cuda", dtype=torch.bfloat16)
    expected = model(x)
    quantize_(model, Int4WeightOnlyConfig(group_size=32, int4_packing_format="tile_packed_to_4d"))
    assert 0.01 < (model(x) - expected).norm() / expected.norm() < 0.1
