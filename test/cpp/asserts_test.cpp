#include "check.h"

template <typename Error>
static bool asserts_with(c10::function_ref<void()> action) {
  try {
    action();
  } catch (const Error& error) {
    return error.msg().find("CUDA error: device-side assert triggered") == 0;
  }
  return false;
}

TEST(a_device_side_assert_is_an_error_of_c10_and_leaves_the_device_usable) {
  const torch::Tensor ones = torch::ones({3}, device()), index = torch::tensor({3}, device());
  EXPECT(asserts_with<c10::IndexError>([&] { ones.take(index); }));
  EXPECT(asserts_with<c10::AcceleratorError>([&] { ones.gather(0, index); }));
  EXPECT(is_all(ones, 1));
}
