/* Holds a simulated pendulum upright. On a real board, the state comes from a sensor and the torque goes to a motor. */

#include "board.h"
#include "controller.h"

#include <math.h>

#define STEP_SECONDS 0.02f
#define GRAVITY 9.8f

static _Alignas(XLA_AOT_SCRATCH_ALIGNMENT) char scratch[controller_SCRATCH_BYTES_FOR(1)];

int main(void) {
  /* The angle from upright, and its rate. */
  float state[2] = {0.8f, 0}, torque;
  const void *args[] = {state};
  void *results[] = {&torque};
  for (int step = 0; step < 200; step++) {
    if (controller_run(args, results, scratch, NULL) != XLA_AOT_OK) return 2;
    state[1] += STEP_SECONDS * (GRAVITY * sinf(state[0]) + torque);
    state[0] += STEP_SECONDS * state[1];
  }
  int is_upright = fabsf(state[0]) < 0.05f;
  print(is_upright ? "The pendulum is upright.\n" : "The pendulum has fallen.\n");
  return !is_upright;
}
