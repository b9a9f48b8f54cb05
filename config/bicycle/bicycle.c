/* Two axles on a plane, in ISO 8855's axes: x forward, y left. Each tyre's force saturates in a circle. */
#include "bicycle.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define GRAVITY 9.81
#define DEGREE (M_PI / 180)
#define LONGEST_STEP_S 0.001
/* A slip angle has no meaning at rest, and would make the equations stiff near it. */
#define LEAST_ROLLING_M_S 1.0
#define STANDSTILL_M_S 0.1

typedef struct {
    double forward_n, left_n, slip_rad;
} Axle;

static double clamp(double value, double low, double high) { return fmin(fmax(value, low), high); }

/* Both axles drive and brake, each by its share of the weight. */
static Axle axle(const double *v, double share, double stiffness, double steer, double forward, double left) {
    double rolling = forward * cos(steer) + left * sin(steer);
    double sliding = left * cos(steer) - forward * sin(steer);
    double slip = -atan2(sliding, fmax(fabs(rolling), LEAST_ROLLING_M_S));

    double drive = clamp(v[THROTTLE], 0, 1) * v[DRIVE_FORCE] * (v[REVERSE] ? -1 : 1);
    double resistance = clamp(v[BRAKE], 0, 1) * v[BRAKE_FORCE] + v[ROLLING_RESISTANCE] * v[MASS] * GRAVITY;
    double wanted = share * (drive - resistance * tanh(rolling / STANDSTILL_M_S));
    double grip = v[FRICTION] * share * v[MASS] * GRAVITY;
    double along = grip > 0 ? grip * tanh(wanted / grip) : 0;
    double spare = sqrt(fmax(grip * grip - along * along, 0));
    double across = spare > 0 ? spare * tanh(stiffness * slip / spare) : 0;
    return (Axle){along * cos(steer) - across * sin(steer), along * sin(steer) + across * cos(steer), slip};
}

/* The rates of a state. It also sets the outputs that come of the forces. */
static void derive(double *v, const double *s, double *rate) {
    double a = v[FRONT_DISTANCE], b = v[REAR_DISTANCE];
    double steer = v[STEERING_WHEEL] * DEGREE / v[STEERING_RATIO];
    Axle front = axle(v, b / (a + b), v[FRONT_STIFFNESS], steer, s[FORWARD], s[LEFT] + a * s[TURN]);
    Axle rear = axle(v, a / (a + b), v[REAR_STIFFNESS], 0, s[FORWARD], s[LEFT] - b * s[TURN]);
    double drag = v[DRAG] * s[FORWARD] * fabs(s[FORWARD]);

    v[AX] = (front.forward_n + rear.forward_n - drag) / v[MASS];
    v[AY] = (front.left_n + rear.left_n) / v[MASS];
    v[FRONT_SLIP] = front.slip_rad / DEGREE;
    v[REAR_SLIP] = rear.slip_rad / DEGREE;
    rate[EAST] = s[FORWARD] * cos(s[HEADING]) - s[LEFT] * sin(s[HEADING]);
    rate[NORTH] = s[FORWARD] * sin(s[HEADING]) + s[LEFT] * cos(s[HEADING]);
    rate[HEADING] = s[TURN];
    rate[FORWARD] = v[AX] + s[TURN] * s[LEFT];
    rate[LEFT] = v[AY] - s[TURN] * s[FORWARD];
    rate[TURN] = (a * front.left_n - b * rear.left_n) / v[YAW_INERTIA];
}

static void runge_kutta(Bicycle *car, double h) {
    static const double reach[] = {0, 0.5, 0.5, 1}, weight[] = {1, 2, 2, 1};
    double start[STATE_COUNT], trial[STATE_COUNT], rate[STATE_COUNT] = {0};
    memcpy(start, car->state, sizeof start);
    for (int stage = 0; stage < 4; stage++) {
        for (int i = 0; i < STATE_COUNT; i++) trial[i] = start[i] + reach[stage] * h * rate[i];
        derive(car->values, trial, rate);
        for (int i = 0; i < STATE_COUNT; i++) car->state[i] += weight[stage] * h / 6 * rate[i];
    }
}

static void take_start_values(Bicycle *car) {
    const double *v = car->values;
    double state[STATE_COUNT] = {v[START_X], v[START_Y], v[START_YAW] * DEGREE, v[START_SPEED] / 3.6};
    memcpy(car->state, state, sizeof state);
}

Bicycle *bicycle_new(const char *token) {
    Bicycle *car = token && !strcmp(token, TOKEN) ? malloc(sizeof *car) : NULL;
    if (car) bicycle_reset(car);
    return car;
}

void bicycle_reset(Bicycle *car) { *car = (Bicycle){.values = START_VALUES}; }

void bicycle_start(Bicycle *car) {
    take_start_values(car);
    car->is_running = true;
}

bool bicycle_get(Bicycle *car, const unsigned references[], size_t count, double values[]) {
    double *v = car->values, *s = car->state, rate[STATE_COUNT];
    if (!car->is_running) take_start_values(car);
    derive(v, s, rate);
    v[X] = s[EAST];
    v[Y] = s[NORTH];
    v[YAW] = s[HEADING] / DEGREE;
    v[VX] = s[FORWARD] * 3.6;
    v[VY] = s[LEFT] * 3.6;
    v[YAW_RATE] = s[TURN] / DEGREE;
    for (size_t i = 0; i < count; i++) {
        if (references[i] >= VARIABLE_COUNT) return false;
        values[i] = v[references[i]];
    }
    return true;
}

bool bicycle_set(Bicycle *car, const unsigned references[], size_t count, const double values[]) {
    for (size_t i = 0; i < count; i++) {
        if (references[i] >= VARIABLE_COUNT) return false;
        car->values[references[i]] = values[i];
    }
    return true;
}

bool bicycle_step(Bicycle *car, double seconds) {
    if (!car->is_running || !(seconds > 0)) return false;
    double steps = fmax(ceil(seconds / LONGEST_STEP_S - 1e-6), 1);
    for (long i = 0; i < steps; i++) runge_kutta(car, seconds / steps);
    car->values[TIME] += seconds;
    for (int i = 0; i < STATE_COUNT; i++)
        if (!isfinite(car->state[i])) return false;
    return true;
}
