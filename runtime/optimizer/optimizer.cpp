#include "runtime/optimizer/optimizer.h"

namespace stagecraft {

void square_gradient(const ParameterStore::State& state, const Tensor& squares, Ops& ops) {
  if (state.shard.count == 0) return;
  ops.run(TileSquares{
      .out = squares.element_range(state.first_tile, ceil_div(state.shard.count, kNormTile)),
      .x = state.summed_gradient()});
}

void update_shard(const ParameterStore::State& state, const AdamWSettings& settings,
                  std::int64_t step, const Tensor& squared_norm, Ops& ops) {
  if (state.shard.count == 0) return;
  const Tensor working = state.shard_of(state.weights);
  ops.run(AdamW{.master = state.master,
                .working = working.data == state.master.data ? Tensor{} : working,
                .first_moment = state.moments[0],
                .second_moment = state.moments[1],
                .gradient = state.summed_gradient(),
                .squared_norm = squared_norm,
                .decayed = state.matrix_elements,
                .step = step,
                .lr = settings.lr,
                .beta1 = settings.beta1,
                .beta2 = settings.beta2,
                .epsilon = settings.epsilon,
                .weight_decay = settings.weight_decay,
                .max_norm = settings.max_norm});
}

}  // namespace stagecraft
