#include "privacy/accountant.h"

#include <math.h>

/* 1.1 to 10.9 in tenths, and 12 to 63: those of Opacus, so that published figures can be compared.
 * Every order gives a valid bound. */
enum { TENTHS = 99 };

static double order_at(int index)
{
    return index < TENTHS ? 1.1 + index / 10.0 : 12 + index - TENTHS;
}

static double log_of_sum(double log_first, double log_second)
{
    const double larger = fmax(log_first, log_second);
    return larger + log1p(exp(fmin(log_first, log_second) - larger));
}

/* One step's divergence: log E[(1 - q + q exp((2z - 1) / 2s^2))^order] / (order - 1), for z from
 * N(0, s^2). The integrand is analytic within pi s^2 of the real line and dies away beyond 0 and
 * the order, so at this spacing the trapezoid rule is exact to rounding, for fractional orders too.
 */
static double divergence(double q, double s, double order)
{
    if (q >= 1)
        return order / (2 * s * s);
    const double spacing = fmin(s, s * s) / 2, reach = 13 * s;
    double log_moment = -INFINITY, log_total = -INFINITY;
    for (int i = 0; i * spacing < order + 2 * reach; i++) {
        const double z = i * spacing - reach, log_density = -z * z / (2 * s * s),
                     log_ratio = log_of_sum(log1p(-q), log(q) + (2 * z - 1) / (2 * s * s));
        log_moment = log_of_sum(log_moment, log_density + order * log_ratio);
        log_total = log_of_sum(log_total, log_density);
    }
    return fmax(log_moment - log_total, 0) / (order - 1);
}

struct spending spending_of_step(struct sampled_gaussian mechanism)
{
    struct spending step;
    for (int i = 0; i < RENYI_ORDERS; i++)
        step.at[i] = divergence(mechanism.sample_rate, mechanism.noise, order_at(i));
    return step;
}

struct spending spending_after(const struct spending *before, const struct spending *step,
                               int64_t steps)
{
    struct spending after;
    for (int i = 0; i < RENYI_ORDERS; i++)
        after.at[i] = before->at[i] + (double)steps * step->at[i];
    return after;
}

/* The conversion is Theorem 21 of Balle et al. (2020). */
double spending_epsilon(const struct spending *spending, double delta)
{
    double least = INFINITY;
    for (int i = 0; i < RENYI_ORDERS; i++) {
        const double order = order_at(i);
        least = fmin(least, spending->at[i] + log1p(-1 / order) - log(delta * order) / (order - 1));
    }
    return fmax(least, 0);
}

int64_t spending_allowance(const struct spending *before, const struct spending *step, double cap,
                           double delta)
{
    int64_t steps = 0;
    for (int64_t more = INT64_C(1) << 50; more > 0; more /= 2) {
        const struct spending after = spending_after(before, step, steps + more);
        steps += spending_epsilon(&after, delta) <= cap ? more : 0;
    }
    return steps;
}

double privacy_epsilon(struct sampled_gaussian mechanism, double delta)
{
    const struct spending step = spending_of_step(mechanism),
                          all = spending_after(&(struct spending){0}, &step, mechanism.steps);
    return mechanism.steps > 0 ? spending_epsilon(&all, delta) : 0;
}

static double epsilon_with(struct sampled_gaussian mechanism, double noise, double delta)
{
    mechanism.noise = noise;
    return privacy_epsilon(mechanism, delta);
}

double privacy_noise(struct sampled_gaussian mechanism, double epsilon, double delta)
{
    double low = MIN_NOISE, high = MAX_NOISE;
    if (epsilon_with(mechanism, high, delta) > epsilon)
        return NAN;
    if (epsilon_with(mechanism, low, delta) <= epsilon)
        return low;
    while (high > low * (1 + 1e-7)) {
        const double middle = sqrt(low * high);
        *(epsilon_with(mechanism, middle, delta) > epsilon ? &low : &high) = middle;
    }
    const double unit = pow(10, 5 - floor(log10(high)));
    return ceil(high * unit) / unit;
}
