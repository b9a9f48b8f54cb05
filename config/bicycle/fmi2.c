/* The bicycle as an FMI 2 co-simulation slave. */
#include <stdlib.h>

#include "bicycle.h"
#include "fmi2Functions.h"

static fmi2Status status(bool is_done) { return is_done ? fmi2OK : fmi2Error; }

const char *fmi2GetTypesPlatform(void) { return fmi2TypesPlatform; }
const char *fmi2GetVersion(void) { return fmi2Version; }
void fmi2FreeInstance(fmi2Component car) { free(car); }
fmi2Status fmi2EnterInitializationMode(fmi2Component car) { return fmi2OK; }
fmi2Status fmi2Terminate(fmi2Component car) { return fmi2OK; }

fmi2Component fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String guid, fmi2String resources,
                              const fmi2CallbackFunctions *callbacks, fmi2Boolean visible, fmi2Boolean logs) {
    return type == fmi2CoSimulation ? bicycle_new(guid) : NULL;
}

fmi2Status fmi2SetDebugLogging(fmi2Component car, fmi2Boolean logs, size_t count, const fmi2String kinds[]) {
    return fmi2OK;
}

fmi2Status fmi2SetupExperiment(fmi2Component car, fmi2Boolean has_tolerance, fmi2Real tolerance,
                               fmi2Real start_s, fmi2Boolean has_stop, fmi2Real stop_s) {
    ((Bicycle *)car)->values[TIME] = start_s;
    return fmi2OK;
}

fmi2Status fmi2ExitInitializationMode(fmi2Component car) {
    bicycle_start(car);
    return fmi2OK;
}

fmi2Status fmi2Reset(fmi2Component car) {
    bicycle_reset(car);
    return fmi2OK;
}

fmi2Status fmi2GetReal(fmi2Component car, const fmi2ValueReference at[], size_t count, fmi2Real values[]) {
    return status(bicycle_get(car, at, count, values));
}

fmi2Status fmi2SetReal(fmi2Component car, const fmi2ValueReference at[], size_t count, const fmi2Real values[]) {
    return status(bicycle_set(car, at, count, values));
}

fmi2Status fmi2GetBoolean(fmi2Component car, const fmi2ValueReference at[], size_t count, fmi2Boolean values[]) {
    for (size_t i = 0; i < count; i++) {
        if (at[i] != REVERSE) return fmi2Error;
        values[i] = ((Bicycle *)car)->values[REVERSE] != 0;
    }
    return fmi2OK;
}

fmi2Status fmi2SetBoolean(fmi2Component car, const fmi2ValueReference at[], size_t count,
                          const fmi2Boolean values[]) {
    for (size_t i = 0; i < count; i++)
        if (!bicycle_set(car, at + i, 1, &(double){values[i]})) return fmi2Error;
    return fmi2OK;
}

fmi2Status fmi2DoStep(fmi2Component car, fmi2Real now_s, fmi2Real step_s, fmi2Boolean is_final) {
    return status(bicycle_step(car, step_s));
}
