/* The bicycle as an FMI 3 co-simulation FMU. */
#include <stdlib.h>

#include "bicycle.h"
#include "fmi3Functions.h"

static fmi3Status status(bool is_done) { return is_done ? fmi3OK : fmi3Error; }

const char *fmi3GetVersion(void) { return fmi3Version; }
void fmi3FreeInstance(fmi3Instance car) { free(car); }
fmi3Status fmi3Terminate(fmi3Instance car) { return fmi3OK; }

fmi3Instance fmi3InstantiateCoSimulation(fmi3String name, fmi3String token, fmi3String resources,
                                         fmi3Boolean visible, fmi3Boolean logs, fmi3Boolean uses_events,
                                         fmi3Boolean may_return_early, const fmi3ValueReference watched[],
                                         size_t watched_count, fmi3InstanceEnvironment environment,
                                         fmi3LogMessageCallback log, fmi3IntermediateUpdateCallback update) {
    return uses_events ? NULL : bicycle_new(token);
}

fmi3Status fmi3SetDebugLogging(fmi3Instance car, fmi3Boolean logs, size_t count, const fmi3String kinds[]) {
    return fmi3OK;
}

fmi3Status fmi3EnterInitializationMode(fmi3Instance car, fmi3Boolean has_tolerance, fmi3Float64 tolerance,
                                       fmi3Float64 start_s, fmi3Boolean has_stop, fmi3Float64 stop_s) {
    ((Bicycle *)car)->values[TIME] = start_s;
    return fmi3OK;
}

fmi3Status fmi3ExitInitializationMode(fmi3Instance car) {
    bicycle_start(car);
    return fmi3OK;
}

fmi3Status fmi3Reset(fmi3Instance car) {
    bicycle_reset(car);
    return fmi3OK;
}

fmi3Status fmi3GetFloat64(fmi3Instance car, const fmi3ValueReference at[], size_t count, fmi3Float64 values[],
                          size_t value_count) {
    return status(count == value_count && bicycle_get(car, at, count, values));
}

fmi3Status fmi3SetFloat64(fmi3Instance car, const fmi3ValueReference at[], size_t count,
                          const fmi3Float64 values[], size_t value_count) {
    return status(count == value_count && bicycle_set(car, at, count, values));
}

fmi3Status fmi3GetBoolean(fmi3Instance car, const fmi3ValueReference at[], size_t count, fmi3Boolean values[],
                          size_t value_count) {
    for (size_t i = 0; i < count; i++) {
        if (at[i] != REVERSE || i >= value_count) return fmi3Error;
        values[i] = ((Bicycle *)car)->values[REVERSE] != 0;
    }
    return fmi3OK;
}

fmi3Status fmi3SetBoolean(fmi3Instance car, const fmi3ValueReference at[], size_t count,
                          const fmi3Boolean values[], size_t value_count) {
    for (size_t i = 0; i < count; i++)
        if (i >= value_count || !bicycle_set(car, at + i, 1, &(double){values[i]})) return fmi3Error;
    return fmi3OK;
}

fmi3Status fmi3DoStep(fmi3Instance car, fmi3Float64 now_s, fmi3Float64 step_s, fmi3Boolean is_final,
                      fmi3Boolean *has_event, fmi3Boolean *must_end, fmi3Boolean *is_early,
                      fmi3Float64 *reached_s) {
    *has_event = *must_end = *is_early = false;
    *reached_s = now_s + step_s;
    return status(bicycle_step(car, step_s));
}
