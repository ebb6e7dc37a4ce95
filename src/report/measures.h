/* What the report calls each figure, and in what unit it shows it. */
#pragma once

#include "report/study.h"

struct measure {
    const char *key;
    struct name title;
    double scale; /* 100 for one that is shown in percent. */
};

/* The figures that the panel's runs have in their last metrics, or as a single site has them: the
 * usual ones first. */
json_t *measure_keys(const struct panel *panel, bool of_site);

struct measure measure_of(const struct panel *panel, const char *key);

/* What the figures by class are of, such as "test data" or "test data of 2 sites". */
struct name class_basis(const struct panel *panel);

/* The sum of one figure over a list of records for each id. */
double records_total(const json_t *lists, const char *key, double if_absent);
