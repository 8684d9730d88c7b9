target_sources(stagecraft_scheduler PRIVATE
  buffers.cpp
  exchange.cpp
  expand.cpp
  lower.cpp
  offload/bookings.cpp
  offload/copies.cpp
  offload/fit.cpp
  offload/periods.cpp
  offload/policies.cpp
  order.cpp
  pacing.cpp
  passes.cpp
  plan.cpp
  sharding.cpp
  step_end.cpp
  workload.cpp
)
