// What the race checker says.
#pragma once

#include <string>

#include "observers/accesses.h"

namespace torch_ampdev::observers {

// Names both ops, their streams and lines, and the call that is missing.
std::string describe_race(const Race& race);

std::string describe_early_timing(c10::Stream stream, SourceLine recorded, SourceLine timed);

}  // namespace torch_ampdev::observers
