"""Attention by its formula, in float64 on the CPU."""

import torch
from torch.testing import assert_close


def attention(query, key, value, bias=None, *, before=None, after=None, ends_align=False):
    """Takes (..., head, position, width). A query that sees no key gets zeros."""
    query, key, value = (tensor.cpu().double() for tensor in (query, key, value))
    key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    scores = query @ key.mT / query.size(-1) ** 0.5
    if bias is not None:
        scores = scores + bias.cpu().double()
    queries, keys = scores.shape[-2:]
    ahead = torch.arange(keys) - torch.arange(queries)[:, None] - ends_align * (keys - queries)
    if after is not None:
        scores = scores.masked_fill(ahead > after, -torch.inf)
    if before is not None:
        scores = scores.masked_fill(ahead < -before, -torch.inf)
    return torch._safe_softmax(scores, -1) @ value


def assert_close_with_gradients(actual, expected, inputs, tolerance=4e-3):
    """Both are lists of results, computed from the same `inputs`."""

    def with_gradients(results):
        results = [result.cpu().double() for result in results]
        loss = sum(result.sin().sum() for result in results)
        return results, [x.cpu().double() for x in torch.autograd.grad(loss, inputs)]

    assert_close(with_gradients(actual), with_gradients(expected), rtol=tolerance, atol=tolerance)
