/* Threads that share the terms of a sum. */
#ifdef ON_PROCESSOR
#define SHARED
#define LOCAL
#define MEMBER 0U
#define MEMBERS 1U
#define TEAMS_IN_GROUP 1U
#define BARRIER()
#define UNROLLED
#else
#define UNROLLED _Pragma("unroll")
#endif

/* A loop in runs, whose loads overlap. They would not behind a branch, so a short run repeats its
 * first index. The body does all its loads, and then heeds `counts`. */
enum { RUN = 4 };
#define FOR_EACH_RUN(first, end, step) \
    for (uint32_t run = (first); run < (end); run += RUN * (step))
#define FOR_EACH_IN_RUN(at, end, step)                    \
    UNROLLED                                              \
    for (uint32_t i = 0, counts = 1, (at) = run; i < RUN; \
         i++, counts = run + i * (step) < (end), (at) = counts ? run + i * (step) : run)
#define FOR_EACH_STEP(at, first, end, step) \
    FOR_EACH_RUN (first, end, step)         \
        FOR_EACH_IN_RUN (at, end, step)

/* Both sides are always computed. */
FUNCTION float only_if(uint32_t condition, float value)
{
    return condition ? value : 0;
}

FUNCTION uint32_t lesser(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

FUNCTION uint32_t quotient(uint32_t dividend, struct divisor by)
{
    return ((uint32_t)((uint64_t)dividend * by.magic >> 32) + dividend) >> by.shift;
}

struct team {
    uint32_t index, member;
    LOCAL struct pair *board;
};

/* The last group may have spare teams, which must reach its barriers too. They get the last team's
 * index, and members with numbers so high that they find no work. */
#define JOIN_TEAM(team, count)                                       \
    SHARED struct pair board[GROUP_THREADS];                         \
    const struct team team = {THREAD < (count) ? THREAD : (count)-1, \
                              THREAD < (count) ? MEMBER : 0x7fffffffU, board}

#define FOR_EACH_SHARE(team, at, count) FOR_EACH_STEP (at, (team).member, count, MEMBERS)

/* Every member gets the total. */
FUNCTION struct pair team_sums(struct team team, struct pair own)
{
    if (MEMBERS == 1)
        return own;
    const uint32_t teams = TEAMS_IN_GROUP;
    LOCAL struct pair *ours = team.board + (THREAD & (teams - 1));
    struct pair total = {0, 0};
    ours[MEMBER * teams] = own;
    BARRIER();
    for (uint32_t member = 0; member < MEMBERS; member++) {
        total.first += ours[member * teams].first;
        total.second += ours[member * teams].second;
    }
    BARRIER();
    return total;
}

FUNCTION float team_sum(struct team team, float own)
{
    const struct pair sums = {own, 0};
    return team_sums(team, sums).first;
}

/* Gradients start as whatever was there before, NaN included, so this reads only to add. */
FUNCTION void store_or_add(GLOBAL float *to, float value, int32_t add)
{
    *to = add ? *to + value : value;
}

FUNCTION float value_or(GLOBAL const float *parameters, uint32_t offset, uint32_t channel,
                        float otherwise)
{
    return offset == ABSENT ? otherwise : parameters[offset + channel];
}

/* A team for each of sums[chunk][column]. The rows are dealt to the chunks in turn. */
KERNEL sum_columns(uint32_t count, struct column_arguments a, GLOBAL const float *x,
                   GLOBAL const float *parameters, GLOBAL float *sums)
{
    JOIN_TEAM(team, count);
    float sum = 0;
    FOR_EACH_SHARE (team, row, (a.rows * a.columns - team.index + count - 1) / count) {
        const float value = only_if(counts, x[a.from + team.index + row * count]);
        sum += a.squared ? value * value : value;
    }
    sum = team_sum(team, sum) + (parameters ? parameters[a.bias + team.index % a.biases] : 0);
    if (team.member == 0)
        store_or_add(sums + a.to + team.index, sum, a.add);
}
