/* Printing a run's final metrics. */
#pragma once

#include <jansson.h>

/* One object, or with `exchange: none` a list of them. */
void print_test_result(const json_t *metrics);

/* What offline/exposure.h gives. */
void print_exposure(const json_t *exposure);
