/* The files that fedavg_report writes. */
#pragma once

#include <stdio.h>

#include "report/study.h"

bool write_html(FILE *out, const struct study *study, struct error *err);
bool write_csv(FILE *out, const struct study *study, struct error *err);
