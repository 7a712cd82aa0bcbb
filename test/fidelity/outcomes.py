"""Turns what a case saw into JSON."""

import base64
import hashlib
import math

import numpy as np
import torch


def encode(value, keep):
    """`keep` is how many of each tensor's values are stored."""
    if isinstance(value, torch.Tensor):
        return _encode_tensor(value.detach(), keep)
    if isinstance(value, BaseException):
        return {"$error": type(value).__name__, "text": str(value)[:700]}
    if isinstance(value, dict):
        return {str(key): encode(item, keep) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [encode(item, keep) for item in value]
    if isinstance(value, (np.generic, np.ndarray)):
        return value.tolist()
    return value if value is None or isinstance(value, (bool, int, float, str)) else str(value)


def _encode_tensor(tensor, keep):
    head = {"$tensor": str(tensor.dtype).removeprefix("torch."), "device": tensor.device.type}
    if tensor.is_nested:
        tensor = tensor.to_padded_tensor(0)
    elif tensor.layout != torch.strided:
        head["layout"], tensor = str(tensor.layout), tensor.cpu().to_dense()
    else:
        head["strides"] = list(tensor.stride())
    flat = tensor.cpu().resolve_conj().resolve_neg().flatten()
    flat = torch.empty(flat.shape, dtype=flat.dtype).copy_(flat)
    if flat.is_floating_point() and flat.itemsize > 1:
        flat[flat.isnan()] = math.nan  # A NaN's payload is not compared.
        head["non_finite"] = int((~flat.isfinite()).sum())
    raw = flat.view(torch.uint8).numpy().reshape(len(flat), flat.itemsize)
    if len(flat) > keep:
        head["hash"] = hashlib.sha256(raw.tobytes()).hexdigest()[:16]
        raw = raw[np.arange(keep, dtype=np.int64) * (len(flat) - 1) // max(keep - 1, 1)]
    return head | {"shape": list(tensor.shape), "values": base64.b64encode(raw.tobytes()).decode()}


def kind_of(encoded):
    """Whether this is a "$crash", an "$error" or a "$tensor". None for anything else."""
    keys = encoded if isinstance(encoded, dict) else ()
    return next((key for key in ("$crash", "$error", "$tensor") if key in keys), None)


def flat_tensor(text, dtype):
    raw = bytearray(base64.b64decode(text))
    if not raw:
        return torch.empty(0, dtype=dtype)
    return torch.frombuffer(raw, dtype=torch.uint8).view(dtype)


def values(encoded):
    """The stored values of an encoded tensor, flat."""
    return flat_tensor(encoded["values"], getattr(torch, encoded["$tensor"]))


def readable(encoded):
    """The same outcome, with each tensor's first values as numbers."""
    if kind_of(encoded) == "$tensor":
        return encoded | {"values": str(values(encoded)[:16].tolist())}
    if isinstance(encoded, dict):
        return {key: readable(item) for key, item in encoded.items()}
    return [readable(item) for item in encoded] if isinstance(encoded, list) else encoded
