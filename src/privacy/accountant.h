/* What the sampled Gaussian mechanism gives away, by Rényi differential privacy (Mironov, Talwar
 * and Zhang, 2019). Neighbours differ by one record that is added or removed. */
#pragma once

#include <stdint.h>

#define MIN_NOISE 0.1
#define MAX_NOISE 1e4

/* Steps that each draw every record with the probability `sample_rate`, sum what the drawn ones
 * contribute, and add Gaussian noise of `noise` times the most that one can. */
struct sampled_gaussian {
    double sample_rate, noise;
    int64_t steps;
};

enum { RENYI_ORDERS = 151 };

/* The Rényi divergence at each order. What several mechanisms spend adds up. */
struct spending {
    double at[RENYI_ORDERS];
};

struct spending spending_of_step(struct sampled_gaussian mechanism);
struct spending spending_after(const struct spending *before, const struct spending *step,
                               int64_t steps);
double spending_epsilon(const struct spending *spending, double delta);

/* The most steps after which epsilon is still within the cap. */
int64_t spending_allowance(const struct spending *before, const struct spending *step, double cap,
                           double delta);

double privacy_epsilon(struct sampled_gaussian mechanism, double delta);

/* The least noise within those limits, rounded up to six digits, that keeps the mechanism to this
 * epsilon; or NaN. Its own noise is not read. */
double privacy_noise(struct sampled_gaussian mechanism, double epsilon, double delta);
