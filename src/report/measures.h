/* What the report calls each figure, and in what unit it shows it. */
#pragma once

#include "report/study.h"

struct measure {
    const char *key;
    struct name title;
    double scale; /* 100 for one that is shown in percent. */
};

/* The figures that the panel's runs have in their last metrics: the usual ones first. */
json_t *measure_keys(const struct panel *panel);

/* The same as a single site has them. */
json_t *site_measure_keys(const struct panel *panel);

struct measure measure_of(const struct panel *panel, const char *key);
