#pragma once

namespace torch_ampdev::observers {

// torch.cuda._sleep. Until the time has passed, a query of the current stream is false, and a sync
// or an op that waits does not return.
void sleep_on_current_stream(double seconds);

}  // namespace torch_ampdev::observers
