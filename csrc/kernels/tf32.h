#pragma once

namespace torch_ampdev::kernels {

// Rounds the bits of an fp32 value, or of a vector of them, to TF32's 10 bits of fraction, to
// nearest even. A NaN is left alone, since its payload could round to inf or zero.
template <typename Bits>
inline Bits round_to_tf32(Bits bits) {
  const Bits rounded = (bits + 0xfffU + (bits >> 13 & 1U)) & ~0x1fffU;
  return (bits & 0x7fffffffU) > 0x7f800000U ? bits : rounded;
}

}  // namespace torch_ampdev::kernels
