/* cross_site: how each site's last model does on each site's data. */
#pragma once

#include "evaluate/evaluation.h"

/* Publishes this id's share of the matrix: every model on its data or, where the data are common,
 * its model for every site. An external trainer is given its final model back afterwards. */
bool cross_site_publish(struct evaluation *self, int64_t id, struct error *err);
