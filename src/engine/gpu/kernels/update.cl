/* What moves the parameters: the optimizers, and what a scheme adds to them. */

KERNEL adam(uint32_t count, struct update_arguments a, GLOBAL const float *rates,
            GLOBAL float *weights, GLOBAL const float *gradients, GLOBAL float *first,
            GLOBAL float *second)
{
    const uint32_t at = a.first + THREAD;
    if (THREAD >= count)
        return;
    const float gradient = gradients[at] + a.decay * weights[at],
                mean = first[at] + (gradient - first[at]) * a.first_gain,
                square = second[at] * a.second_beta + gradient * gradient * a.second_gain,
                spread = sqrtf(square) * rates[ADAM_CORRECTION] + a.epsilon;
    first[at] = mean;
    second[at] = square;
    weights[at] = weights[at] * rates[ADAM_SHRINK] - rates[ADAM_RATE] * a.factor * mean / spread;
}

FUNCTION float with_momentum(struct update_arguments a, GLOBAL float *velocity, float gradient)
{
    const float moved = *velocity * a.momentum + gradient;
    *velocity = moved;
    return a.nesterov ? gradient + a.momentum * moved : moved;
}

/* `velocity` is null without momentum. */
KERNEL sgd(uint32_t count, struct update_arguments a, GLOBAL const float *rates,
           GLOBAL float *weights, GLOBAL const float *gradients, GLOBAL float *velocity)
{
    const uint32_t at = a.first + THREAD;
    if (THREAD >= count)
        return;
    const float gradient = gradients[at] + a.decay * weights[at];
    weights[at] -= rates[RATE] * (velocity ? with_momentum(a, velocity + at, gradient) : gradient);
}

KERNEL muon_direction(uint32_t count, struct update_arguments a, GLOBAL const float *gradients,
                      GLOBAL float *velocity, GLOBAL float *direction)
{
    const uint32_t i = THREAD;
    if (i < count)
        direction[i] = with_momentum(a, velocity + a.first + i, gradients[a.first + i]);
}

/* Scales x to a norm, given the sum of its squares. Zeros stay so. */
KERNEL muon_rescale(uint32_t count, struct muon_arguments a, GLOBAL const float *squares,
                    GLOBAL float *x)
{
    const uint32_t i = THREAD;
    if (i >= count || squares[0] == 0)
        return;
    const float factor = a.norm / (sqrtf(squares[0]) + a.epsilon);
    x[a.first + i] *= a.only_shrinks && factor > 1 ? 1 : factor;
}

/* Turns the square of a matrix into a polynomial of it. */
KERNEL muon_combine(uint32_t count, struct muon_arguments a, GLOBAL const float *matrix,
                    GLOBAL float *square)
{
    const uint32_t i = THREAD;
    if (i < count)
        square[i] = a.of_square * square[i] + a.of_matrix * matrix[i] +
                    (i % (a.side + 1) == 0 ? a.of_identity : 0);
}

KERNEL muon_move(uint32_t count, struct muon_arguments a, GLOBAL const float *rates,
                 GLOBAL const float *change, GLOBAL float *weights)
{
    const uint32_t i = THREAD;
    if (i < count)
        weights[a.first + i] -= rates[RATE] * a.gain * change[i];
}

KERNEL add_scaled(uint32_t count, struct scheme_arguments a, GLOBAL const float *rates,
                  GLOBAL const float *from, GLOBAL float *to)
{
    const uint32_t at = a.first + THREAD;
    if (THREAD < count)
        to[at] += rates[a.rate] * from[at];
}

/* The backward pass never writes a dead tap's gradient, so there is nothing to add to. */
KERNEL pull_towards(uint32_t count, struct scheme_arguments a, GLOBAL const float *weights,
                    GLOBAL const float *anchor, GLOBAL float *gradients)
{
    const uint32_t at = a.first + THREAD;
    if (THREAD < count)
        store_or_add(gradients + at, a.mu * (weights[at] - anchor[at]), THREAD < a.live);
}
