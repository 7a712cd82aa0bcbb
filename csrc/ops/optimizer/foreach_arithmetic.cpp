// The arithmetic on lists that optimizers use. As on a GPU it is one launch if all tensors are
// dense and alike, and otherwise a loop of ops.
#include <cfloat>

#include "ampdrv/settings.h"
#include "kernels/elementwise/formula.h"
#include "ops/direct.h"
#include "ops/pointwise/formulas.h"
#include "runtime/exact.h"

namespace torch_ampdev::ops {
namespace {

using kernels::Formula;

// What an op does with its number, which comes after its lists.
enum class NumberUse { none, term, negated_term, inverted_term, alpha, negated_alpha };

struct ListOp {
  const char* name;
  const char* overload;
  Formula formula;
  NumberUse use;
};

constexpr ListOp kListOps[] = {
    {"add", ".Scalar", Formula::add, NumberUse::term},
    {"add", ".List", Formula::add, NumberUse::alpha},
    {"sub", ".Scalar", Formula::add, NumberUse::negated_term},
    {"sub", ".List", Formula::add, NumberUse::negated_alpha},
    {"mul", ".Scalar", Formula::multiply, NumberUse::term},
    {"mul", ".ScalarList", Formula::multiply, NumberUse::term},
    {"mul", ".List", Formula::multiply, NumberUse::none},
    {"div", ".Scalar", Formula::multiply, NumberUse::inverted_term},
    {"div", ".ScalarList", Formula::divide, NumberUse::term},
    {"div", ".List", Formula::divide, NumberUse::none},
    {"addcmul", ".Scalar", Formula::addcmul, NumberUse::alpha},
    {"addcmul", ".ScalarList", Formula::addcmul, NumberUse::alpha},
    {"addcdiv", ".Scalar", Formula::addcdiv, NumberUse::alpha},
    {"addcdiv", ".ScalarList", Formula::addcdiv, NumberUse::alpha},
    {"lerp", ".Scalar", Formula::lerp, NumberUse::alpha},
    {"sqrt", "", Formula::square_root, NumberUse::none},
};

// The functional form, and the one in place.
bridge::Names names_of_forms(const ListOp& op) {
  return {c10::str("_foreach_", op.name, op.overload),
          c10::str("_foreach_", op.name, "_", op.overload)};
}

// One call, on the device's tensors or on their aliases.
class ListCall {
 public:
  ListCall(const ListOp& op, const Arguments& call)
      : op_(op),
        name_(call.op.operator_name()),
        is_in_place_(call.op.schema().returns().empty()),
        number_(call.values.back()) {
    for (const IValue& list :
         call.values.slice(0, call.values.size() - (op.use != NumberUse::none))) {
      lists_.push_back(list.toListRef());
    }
  }

  bool is_one_launch() const {
    const size_t count = lists_[0].size();
    const bool has_numbers = op_.use != NumberUse::none;
    if (count == 0 || (has_numbers && number_.isList() && number_.toListRef().size() != count) ||
        std::ranges::any_of(lists_, [&](const auto& list) { return list.size() != count; })) {
      return false;
    }
    for (size_t item = 0; item < count; ++item) {
      if (!has_alike_tensors(item) || (has_numbers && !number_of(item))) return false;
    }
    return true;
  }

  // It notes its writes to the device's tensors. A long list does not fit the cache, so each tensor
  // is visited once.
  Stack run() const {
    c10::List<Tensor> made;
    std::vector<kernels::FormulaRow> rows;
    rows.reserve(lists_[0].size());
    for (size_t item = 0; item < lists_[0].size(); ++item) {
      const Tensor& self = lists_[0][item].toTensor();
      if (is_in_place_) {
        if (!self.is_cpu()) bump_version(self);
        rows.push_back(row_of(item, self));
      } else {
        Tensor out =
            self.is_cpu() ? at::empty_like(self) : new_block_like(self, self.scalar_type());
        rows.push_back(row_of(item, out));
        made.push_back(std::move(out));
      }
    }
    kernels::evaluate_in_order(rows);
    return is_in_place_ ? Stack() : Stack{std::move(made)};
  }

  // For a call that goes on to the aliases, which have versions of their own.
  void bump_versions() const {
    if (!is_in_place_) return;
    for (const IValue& self : lists_[0]) bump_version(self.toTensor());
  }

 private:
  // As CUDA's kernels do by hand. An inference tensor raises, so this comes before the work.
  static void bump_version(const Tensor& tensor) { tensor.unsafeGetTensorImpl()->bump_version(); }

  bool has_alike_tensors(size_t item) const {
    const Tensor &first = lists_[0][0].toTensor(), &self = lists_[0][item].toTensor();
    return std::ranges::all_of(lists_, [&](const auto& list) {
      const Tensor& tensor = list[item].toTensor();
      return is_block(tensor) && !tensor.is_cpu() && tensor.device() == first.device() &&
             tensor.dtype() == first.dtype() && is_computed_in_float(tensor.scalar_type()) &&
             are_laid_out_alike(self, tensor) && !(is_in_place_ && overlap_in_part(self, tensor));
    });
  }

  static bool overlap_in_part(const Tensor& a, const Tensor& b) {
    const int64_t shift = std::abs(a.storage_offset() - b.storage_offset());
    return a.is_alias_of(b) && shift > 0 && shift < a.numel();
  }

  // Nothing for a number that CUDA's kernel does not take.
  std::optional<float> number_of(size_t item) const {
    const IValue& given = number_.isList() ? number_.toListRef()[item] : number_;
    if (!given.isDouble() && !given.isInt()) return std::nullopt;
    double value = given.isInt() ? static_cast<double>(given.toInt()) : given.toDouble();
    if (op_.use == NumberUse::inverted_term) value = 1 / value;
    if (op_.use == NumberUse::negated_term || op_.use == NumberUse::negated_alpha) value = -value;
    if (std::isfinite(value) && std::abs(value) > FLT_MAX) return std::nullopt;
    return static_cast<float>(value);
  }

  kernels::FormulaRow row_of(size_t item, const Tensor& out) const {
    kernels::FormulaRow row{op_.formula, *format_of(out.scalar_type())};
    row.count = out.numel();
    row.out = out.mutable_data_ptr();  // First, since it may move a lazy clone.
    runtime::recent_writes.add(out, name_);
    for (size_t term = 0; term < lists_.size(); ++term) {
      row.terms[term].data = lists_[term][item].toTensor().const_data_ptr();
    }
    if (op_.use == NumberUse::none) return row;
    const bool is_alpha = op_.use == NumberUse::alpha || op_.use == NumberUse::negated_alpha;
    (is_alpha ? row.alpha : row.terms[lists_.size()].scalar) = *number_of(item);
    return row;
  }

  const ListOp& op_;
  const c10::OperatorName& name_;
  bool is_in_place_;
  const IValue& number_;
  c10::SmallVector<c10::ArrayRef<IValue>, 3> lists_;
};

Results run_on_lists(const ListOp& op, const bridge::BridgedOp& bridged, const Arguments& call) {
  const ListCall lists(op, call);
  // Shapes only decides for each tensor whether to compute it.
  if (ampdrv::settings().is_shapes_only || !bridge::are_speed_kernels_on() ||
      !lists.is_one_launch()) {
    if (op.formula == Formula::divide && op.use == NumberUse::term && runtime::is_exact()) {
      runtime::list_inexact("_foreach_div", "a loop multiplies by reciprocals where CUDA divides");
    }
    return kLeaveToAten;
  }
  if (!bridge::may_skip_launch()) {
    lists.bump_versions();
    return bridged.run(call.values);
  }
  runtime::WriteScope writes;
  writes.begin();
  return lists.run();
}

}  // namespace

AMPDEV_DEVICE_OPS(table) {
  for (const ListOp& op : kListOps) {
    for (const std::string& name : names_of_forms(op)) {
      table.add(speed, {name}, [&op, bridged = bridged_op(name)](const Arguments& call) {
        return run_on_lists(op, *bridged, call);
      });
    }
  }
}

AMPDEV_HOST_KERNELS(table) {
  for (const ListOp& op : kListOps) {
    table.add(speed, names_of_forms(op),
              [&op](const Call& call) { return ListCall(op, call).run(); });
  }
}

}  // namespace torch_ampdev::ops
