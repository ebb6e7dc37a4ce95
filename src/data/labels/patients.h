/* Patients that are named in the images' paths, and in no table. */
#pragma once

#include "data/dataset_index.h"

/* Fails if validation could part two images such as patient3_a.png and patient3_b.png. */
bool check_no_patients_in_paths(const struct dataset_index *dataset, struct error *err);
