#pragma once

#include "runtime/execution/kernel_context.h"
#include "runtime/planning/layout.h"

namespace stagecraft {

// Runs the embedding, one block and the head through the executor, on each rank by itself. That
// builds every plan and workspace that the model's layers need, so the context's ops are then
// frozen.
//
// With Measure::yes the run is repeated for a moment and the links are probed, which gives a rough
// profile. Otherwise, or on an emulated GPU, the result is a roofline estimate. All ranks call this
// together, and get the same result.
enum class Measure : std::uint8_t { no, yes };
Timings warm_up_layers(ProcessGroup& group, KernelContext& kernels, const Model& model,
                       Measure measure);

// A close measurement, which spends about `seconds` on the layers and the optimizer. All ranks call
// this together, and get the same result.
Timings measure_timings(ProcessGroup& group, KernelContext& kernels, const Model& model,
                        double seconds);

// A roofline estimate at rates typical of the kind of device. Only its ratios are of use.
Timings typical_timings(const Model& model, DeviceKind kind);

}  // namespace stagecraft
