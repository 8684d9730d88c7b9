target_sources(stagecraft_scheduler PRIVATE
  buffers.cpp
  expand.cpp
  lower.cpp
  offload/bookings.cpp
  offload/copies.cpp
  offload/fit.cpp
  offload/periods.cpp
  offload/policies.cpp
  order.cpp
  pacing.cpp
  plan.cpp
  step_end.cpp
  transfers.cpp
  workload.cpp
)
