/* privacy: client, which is DP-FedAvg (McMahan et al., 2018). The noise is shared out so that all
 * of it is in whatever anyone can see. */
#include "privacy/noise.h"

#include "update/stage.h"

struct clipping {
    double squares;
    struct noise noise;
};

static bool applies(const struct config *config)
{
    return config->privacy == PRIVACY_CLIENT;
}

static void measure(struct change change)
{
    double squares = 0;
    for (size_t i = 0; i < change.slice.count; i++)
        squares += change.values[i] * change.values[i];
    ((struct clipping *)change.state)->squares += squares;
}

static void clip_and_add_noise(struct change change)
{
    struct clipping *self = change.state;
    const double clip = change.config->privacy_clip, factor = fmin(clip / sqrt(self->squares), 1),
                 shares = (double)config_unknown_noise_shares(change.config);
    if (change.slice.first == 0)
        self->noise =
            (struct noise){secret_for(change.update->secret, "tensor", change.tensor->name)};
    for (size_t i = 0; i < change.slice.count; i++)
        change.values[i] *= factor;
    noise_add(&self->noise, change.update->charge.noise * clip / sqrt(shares), change.values,
              change.slice.count);
}

const struct stage noise_stage = {
    "noise", applies, measure, clip_and_add_noise, sizeof(struct clipping), .withholds_rest = true};
