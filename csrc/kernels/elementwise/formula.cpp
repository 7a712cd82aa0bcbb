#include "kernels/elementwise/formula.h"

#include "kernels/address.h"
#include "kernels/elementwise/rows.h"
#include "kernels/table.h"

namespace torch_ampdev::kernels {
namespace {

void add_uses_of_formula(const FormulaRow& row, MemoryUses& uses) {
  uses.add(row.out, row.count, row.format, /*is_write=*/true);
  for (const Term& term : row.terms) {
    if (term.data != row.out) uses.add(term.data, row.count, row.format, /*is_write=*/false);
  }
}

FormulaRow part_of_row(FormulaRow row, int64_t first, int64_t end) {
  for (Term& term : row.terms) {
    if (term.data) term.data = element_at(term.data, first, row.format);
  }
  row.out = element_at(row.out, first, row.format);
  row.count = end - first;
  return row;
}

}  // namespace

void evaluate_in_order(std::span<const FormulaRow> rows) {
  const KernelTable& kernels = active_kernels();
  share_rows(rows, kMinValuesPerThread, add_uses_of_formula,
             [&](const FormulaRow& row, int64_t first, int64_t end) {
               kernels.evaluate(part_of_row(row, first, end));
             });
}

}  // namespace torch_ampdev::kernels
