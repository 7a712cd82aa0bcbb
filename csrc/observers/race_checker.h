// Reports two accesses to the same bytes that nothing would order on a GPU, one of them a write.
#pragma once

#include "observers/accesses.h"

namespace torch_ampdev::observers {

// It looks at every launch only from the time when the program's work can overlap.
void start_race_checker();

// `find` may take the GIL.
void set_line_finder(SourceLine (*find)());

}  // namespace torch_ampdev::observers
