/* A dynamic bicycle model, and what its FMI 2 and FMI 3 wrappers share. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Written by the build from variables.json: TOKEN, an enum that ends in VARIABLE_COUNT, and START_VALUES. */
#include "variables.h"

enum { EAST, NORTH, HEADING, FORWARD, LEFT, TURN, STATE_COUNT };

typedef struct {
    double values[VARIABLE_COUNT]; /* by value reference, in the units that the variables declare */
    double state[STATE_COUNT];     /* SI, at the centre of gravity; velocities are in the body */
    bool is_running;
} Bicycle;

Bicycle *bicycle_new(const char *token);
void bicycle_reset(Bicycle *car);
void bicycle_start(Bicycle *car);
bool bicycle_get(Bicycle *car, const unsigned references[], size_t count, double values[]);
bool bicycle_set(Bicycle *car, const unsigned references[], size_t count, const double values[]);
bool bicycle_step(Bicycle *car, double seconds);
