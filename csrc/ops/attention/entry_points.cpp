// The ops of flash attention and cuDNN, and those through which libraries call a kernel by name.
// They differ in how they lay out their arguments, and each computes as an AttentionBatch.
#include "ampdrv/models.h"
#include "kernels/integer.h"
#include "ops/attention/batch.h"
#include "ops/attention/hazards.h"
#include "runtime/hazards.h"

namespace torch_ampdev::ops {
namespace {

// How an op lays out its queries, keys, values and outputs.
enum class HeadsOrder {
  heads_first,      // (batch, head, position, width)
  positions_first,  // (batch, position, head, width)
  packed,           // (position, head, width)
};

Tensor to_heads_first(const Tensor& tensor, HeadsOrder order) {
  if (order == HeadsOrder::heads_first) return tensor;
  const int64_t dims = order == HeadsOrder::packed ? 3 : 4;
  TORCH_CHECK(tensor.dim() == dims, "This attention op takes tensors of ", dims,
              " dimensions, but got one of shape ", tensor.sizes());
  return (order == HeadsOrder::packed ? tensor.unsqueeze(0) : tensor).transpose(1, 2);
}

Tensor from_heads_first(const Tensor& tensor, HeadsOrder order) {
  if (order == HeadsOrder::heads_first) return tensor;
  return order == HeadsOrder::packed ? tensor.transpose(1, 2).squeeze(0) : tensor.transpose(1, 2);
}

// A call of a forward or a backward op, whose arguments have the same names.
struct KernelCall {
  KernelCall(const Call& call, HeadsOrder order, const Tensor& mask, KeyWindow window,
             SequenceStarts starts, kernels::DropoutStream stream)
      : call(call),
        order(order),
        batch{input("query"),
              input("key"),
              input("value"),
              mask,
              call["dropout_p"].toDouble(),
              call["scale"].toOptional<double>(),
              window,
              std::move(starts),
              stream} {
    batch.check();
    for (const char* name : {"seqused_k", "seqlen_k", "alibi_slopes", "block_table"}) {
      TORCH_CHECK_NOT_IMPLEMENTED(!call.tensor(name).defined(), "torch_ampdev has no ", name,
                                  ". Call scaled_dot_product_attention with a mask.");
    }
    TORCH_CHECK_NOT_IMPLEMENTED(call.find("return_debug_mask").toOptional<bool>() != true,
                                "torch_ampdev has no debug mask to return");
  }

  Tensor input(const char* name) const { return to_heads_first(call[name].toTensor(), order); }

  // Flash attention's and cuDNN's: one for each query of each head.
  std::tuple<Tensor, Tensor, runtime::PhiloxState> forward() const {
    const Tensor output = batch.new_output();
    const Tensor log_sums = at::empty(output.sizes().slice(0, 3), at::kFloat);
    const runtime::PhiloxState state = batch.forward(call, output, log_sums);
    return {from_heads_first(output, order),
            order == HeadsOrder::packed ? log_sums.squeeze(0) : log_sums, state};
  }

  Stack backward(const Tensor& log_sums, runtime::PhiloxState state,
                 bool is_masks_wanted = false) const {
    const auto [of_query, of_key, of_value, of_mask] = batch.gradients(
        {input("out"), order == HeadsOrder::packed ? log_sums.unsqueeze(0) : log_sums, state},
        to_heads_first(call.values.front().toTensor(), order), is_masks_wanted);
    Stack results{from_heads_first(of_query, order), from_heads_first(of_key, order),
                  from_heads_first(of_value, order), of_mask};
    results.resize(call.op.schema().returns().size());
    return results;
  }

  const Call& call;
  const HeadsOrder order;
  const AttentionBatch batch;
};

// Autograd calls a backward op without a gradient if only another result was used.
template <Stack (*kBackward)(const Call&)>
Stack if_given_a_gradient(const Call& call, const Tensor& upstream) {
  return upstream.defined() ? kBackward(call) : Stack(call.op.schema().returns().size(), Tensor());
}

bool is_public_backend(const Call& call) {
  return call.family().starts_with("_scaled_dot_product");
}

KernelCall flash_call(const Call& call) {
  const at::ScalarType type = call["query"].toTensor().scalar_type();
  TORCH_CHECK(is_16_bit_float(type), "FlashAttention only support fp16 and bf16 data type");
  const auto limit = [&](const char* name) {
    const auto size = call.find(name).toOptional<int64_t>();
    return size >= 0 ? size : std::nullopt;
  };
  const KeyWindow window{limit("window_size_left"),
                         call["is_causal"].toBool() ? 0 : limit("window_size_right"),
                         /*ends_align=*/true};
  const SequenceStarts starts{call.tensor("cum_seq_q"), call.tensor("cum_seq_k")};
  const HeadsOrder order = starts.of_queries.defined() ? HeadsOrder::packed
                           : is_public_backend(call)   ? HeadsOrder::heads_first
                                                       : HeadsOrder::positions_first;
  return {call, order, {}, window, starts, kernels::DropoutStream::flash};
}

Stack flash_forward(const Call& call) {
  const KernelCall flash = flash_call(call);
  const int64_t width = flash.batch.query.size(3);
  AMPDEV_CHECK_AS_CUDA(ampdrv::current_model().major >= 8,
                       "FlashAttention only supports Ampere GPUs or newer.");
  AMPDEV_CHECK_AS_CUDA(width % 8 == 0, "head_size must be a multiple of 8, but is ", width);
  AMPDEV_CHECK_AS_CUDA(width <= 256,
                       "FlashAttention forward only supports head dimension at most 256");
  AMPDEV_CHECK_AS_CUDA(flash.batch.dropout < 1,
                       "Expected p_dropout < 1.f to be true, but got false.");
  const auto [output, log_sums, state] = flash.forward();
  const Tensor words = at::stack({as_saved_word(state.seed), as_saved_word(state.offset)});
  Stack results{output, log_sums, words.view(at::kUInt64), at::zeros({}, at::kUInt64),
                output.new_empty({0})};
  if (is_public_backend(call)) {
    results.insert(results.begin() + 2,
                   {Tensor(), Tensor(), flash.batch.query.size(2), flash.batch.key.size(2)});
  }
  return results;
}

Stack flash_backward(const Call& call) {
  const KernelCall flash = flash_call(call);
  runtime::PhiloxState state{};
  if (flash.batch.dropout > 0) {
    const Tensor words =
        call[is_public_backend(call) ? "philox_seed" : "rng_state"].toTensor().view(at::kLong);
    state = flash.batch.saved_state(words[0], words[1]);
  }
  return flash.backward(call["logsumexp"].toTensor(), state);
}

KernelCall cudnn_call(const Call& call) {
  TORCH_CHECK(is_16_bit_float(call["query"].toTensor().scalar_type()),
              "cuDNN attention only supports float16 and bfloat16");
  TORCH_CHECK(ampdrv::current_model().major >= 8, "cuDNN attention needs compute capability 8.0");
  const SequenceStarts starts{call.tensor("cum_seq_q"), call.tensor("cum_seq_k")};
  return {call,
          starts.of_queries.defined() ? HeadsOrder::packed : HeadsOrder::heads_first,
          call.tensor("attn_bias"),
          KeyWindow::causal_if(call["is_causal"].toBool()),
          starts,
          kernels::DropoutStream::cudnn};
}

Stack cudnn_forward(const Call& call) {
  const KernelCall cudnn = cudnn_call(call);
  warn_of_cudnn_hazards(cudnn.batch.query, cudnn.batch.mask, call["is_causal"].toBool());
  const auto [output, log_sums, state] = cudnn.forward();
  const bool is_packed = cudnn.order == HeadsOrder::packed;
  return {output,
          is_packed ? log_sums : log_sums.unsqueeze(-1),
          cudnn.batch.starts.of_queries,
          cudnn.batch.starts.of_keys,
          is_packed ? call["max_q"] : cudnn.batch.query.size(2),
          is_packed ? call["max_k"] : cudnn.batch.key.size(2),
          as_saved_word(state.seed),
          as_saved_word(state.offset),
          Tensor()};
}

Stack cudnn_backward(const Call& call) {
  const KernelCall cudnn = cudnn_call(call);
  const Tensor& log_sums = call["logsumexp"].toTensor();
  return cudnn.backward(
      log_sums.dim() == 4 ? log_sums.squeeze(-1) : log_sums,
      cudnn.batch.saved_state(call.tensor("philox_seed"), call.tensor("philox_offset")));
}

// cuDNN's keys and values may have different numbers of heads, where our kernel's may not.
template <Stack (*kRun)(const Call&)>
Stack with_heads_repeated(const Call& call) {
  const Tensor query = call.tensor("query"), key = call.tensor("key"), value = call.tensor("value");
  const auto is_grouped = [&](const Tensor& x) {
    return x.dim() == 4 && x.numel() > 0 && query.size(1) % x.size(1) == 0;
  };
  if (query.dim() != 4 || !is_grouped(key) || !is_grouped(value) || key.size(1) == value.size(1)) {
    return kRun(call);
  }
  const auto repeat = [&](const Tensor& x) {
    return x.repeat_interleave(query.size(1) / x.size(1), 1);
  };
  const Stack arguments = call.with({{"key", repeat(key)}, {"value", repeat(value)}});
  Call repeated = call;
  repeated.values = arguments;
  Stack results = kRun(repeated);
  if (!call.family().ends_with("backward")) return results;
  const auto sum_groups = [](const IValue& gradient, const Tensor& x) {
    return at::empty_like(x).copy_(gradient.toTensor().unflatten(1, {x.size(1), -1}).sum(2));
  };
  return {results[0], sum_groups(results[1], key), sum_groups(results[2], value)};
}

KernelCall efficient_call(const Call& call, std::optional<int64_t> window_size) {
  constexpr int64_t kNoMask = 0, kCausalFromEnd = 2;
  const int64_t mask_type = call["custom_mask_type"].toInt();
  TORCH_CHECK(mask_type >= kNoMask && mask_type <= kCausalFromEnd,
              "invalid value for `custom_mask_type`");
  KeyWindow window = KeyWindow::causal_if(mask_type != kNoMask);
  window.ends_align = mask_type == kCausalFromEnd;
  if (window_size > 0) window.before = *window_size - 1;
  return {call,
          HeadsOrder::positions_first,
          call.tensor("bias"),
          window,
          {call.tensor("cu_seqlens_q"), call.tensor("cu_seqlens_k"), /*has_log_sums_apart=*/true},
          kernels::DropoutStream::efficient};
}

Stack efficient_forward(const Call& call, const Tensor& query, const Tensor& key,
                        const Tensor& value) {
  const auto window_size = call["window_size"].toOptional<int64_t>();
  const AttentionBatch batch = efficient_call(call, window_size).batch;
  const Tensor& starts = batch.starts.of_queries;
  TORCH_CHECK(!starts.defined() || call["max_seqlen_q"].toOptional<int64_t>() >= 0,
              "cu_seqlens_q needs max_seqlen_q");
  const int64_t queries = starts.defined() ? call["max_seqlen_q"].toInt() : query.size(1);
  const Tensor output =
      query.new_empty({query.size(0), query.size(1), query.size(2), value.size(3)});
  const Tensor log_sums =
      at::empty({starts.defined() ? starts.numel() - 1 : query.size(0), query.size(2),
                 call["compute_log_sumexp"].toBool() ? kernels::round_up(queries, 32) : 0},
                at::kFloat);
  const runtime::PhiloxState state = batch.forward(call, output.transpose(1, 2), log_sums);
  // As on a GPU, each sequence's log sums are padded with infinity.
  const Tensor lengths =
      starts.defined() ? starts.diff().view({-1, 1, 1}) : at::scalar_tensor(queries, at::kLong);
  log_sums.masked_fill_(at::arange(log_sums.size(2), at::kLong) >= lengths, INFINITY);
  // Autograd does not tell the backward op of the window, so that travels with the offset.
  const Tensor offset = as_saved_word(state.offset);
  return {output,
          log_sums,
          as_saved_word(state.seed),
          window_size > 0 ? at::stack({offset, as_saved_word(*window_size)}) : offset,
          queries,
          call["max_seqlen_k"].toOptional<int64_t>().value_or(key.size(1))};
}

Stack efficient_backward(const Call& call) {
  Tensor offset = call["philox_offset"].toTensor();
  auto window_size = call["window_size"].toOptional<int64_t>();
  if (offset.numel() == 2) {
    window_size = offset[1].item<int64_t>();
    offset = offset[0];
  }
  const KernelCall efficient = efficient_call(call, window_size);
  AMPDEV_CHECK_AS_CUDA(efficient.batch.mask.defined() || !call["bias_requires_grad"].toBool(),
                       "bias_requires_grad is true but no bias was provided");
  return efficient.backward(call["logsumexp"].toTensor(),
                            efficient.batch.saved_state(call.tensor("philox_seed"), offset),
                            call["bias_requires_grad"].toBool());
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.add(cuda_only, {"_flash_attention_forward", "_scaled_dot_product_flash_attention"},
            flash_forward);
  table.add(cuda_only,
            {"_flash_attention_backward", "_scaled_dot_product_flash_attention_backward"},
            if_given_a_gradient<flash_backward>);
  table.add(cuda_only, {"_cudnn_attention_forward", "_scaled_dot_product_cudnn_attention"},
            with_heads_repeated<cudnn_forward>);
  table.add(cuda_only,
            {"_cudnn_attention_backward", "_scaled_dot_product_cudnn_attention_backward"},
            if_given_a_gradient<with_heads_repeated<cudnn_backward>>);
  table.add(cuda_only, {"_efficient_attention_forward"}, efficient_forward);
  table.add(cuda_only, {"_efficient_attention_backward"}, if_given_a_gradient<efficient_backward>);
}

}  // namespace torch_ampdev::ops
