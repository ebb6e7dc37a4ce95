/* The protocol's pure decisions, as tables. */
#include "federation/liveness.h"
#include "federation/quorum.h"
#include "run/options.h"
#include "run/round_schedule.h"
#include "run/sampling.h"
#include "support.h"

/* `states` has a letter for each id: - not expected, D delivered, l live, d down, g gone. */
static const struct {
    const char *states;
    struct quorum_rule rule;
    int64_t reached_ms;
    struct quorum wanted; /* Reached, blocked, may close. */
} quorums[] = {
    {"DDD", {3, -1}, 0, {true, false, true}},     {"DDl", {3, 0}, 9999, {false, false, false}},
    {"DDd", {3, -1}, 0, {false, true, false}},    {"DDg", {3, -1}, 0, {false, true, false}},
    {"DDg", {2, -1}, 0, {true, false, true}},     {"DDd", {2, -1}, 9999, {true, false, false}},
    {"DDl", {2, -1}, 9999, {true, false, false}}, {"DDl", {2, 100}, 99, {true, false, false}},
    {"DDl", {2, 100}, 100, {true, false, true}},  {"Dlg", {2, 0}, 0, {false, false, false}},
    {"Dgg", {2, 0}, 0, {false, true, false}},     {"-D-", {3, -1}, 0, {true, false, true}},
    {"-Dg", {2, -1}, 0, {false, true, false}},
};

START_TEST(a_round_closes_by_its_quorum)
{
    static const char letters[] = "-Dldg";
    enum worker_state states[3];
    for (size_t id = 0; id < COUNT_OF(states); id++)
        states[id] = (enum worker_state)(strchr(letters, quorums[_i].states[id]) - letters);
    const struct quorum found =
        quorum_decide(quorums[_i].rule, states, COUNT_OF(states), quorums[_i].reached_ms);
    ck_assert_mem_eq(&found, &quorums[_i].wanted, sizeof found);
}
END_TEST

/* A look each second, with a timeout of two. A digit is the heartbeat's counter, L a heartbeat that
 * says it has left, and - none. */
static const struct {
    const char *looks;
    enum { ELSEWHERE, RUNNING, ENDED } process;
    int interval_ms;
    enum peer_state state;
    bool gone;
} peers[] = {
    {"--", ELSEWHERE, 100, PEER_ABSENT, false},
    {"---", ELSEWHERE, 100, PEER_ABSENT, true},
    {"11", ELSEWHERE, 100, PEER_UNKNOWN, false},
    {"111", ELSEWHERE, 100, PEER_DEAD, true},
    {"122", ELSEWHERE, 100, PEER_ALIVE, false},
    {"12--", ELSEWHERE, 100, PEER_DEAD, true},
    {"1112", ELSEWHERE, 100, PEER_ALIVE, false},
    {"111", ELSEWHERE, 1000, PEER_UNKNOWN, false},
    {"1111", ELSEWHERE, 1000, PEER_DEAD, true},
    {"111111111111", ELSEWHERE, 4000, PEER_UNKNOWN, false},
    {"1111111111111", ELSEWHERE, 99999, PEER_DEAD, true},
    {"LL", ELSEWHERE, 100, PEER_LEFT, false},
    {"1L", ELSEWHERE, 100, PEER_LEFT, true},
    {"1", RUNNING, 100, PEER_ALIVE, false},
    {"111", RUNNING, 100, PEER_STALLED, true},
    {"1", ENDED, 100, PEER_DEAD, false},
};

START_TEST(liveness_follows_one_rule)
{
    const struct process_identity self = host_this_process();
    struct peer peer = {0};
    for (int64_t second = 0; peers[_i].looks[second]; second++) {
        const char look = peers[_i].looks[second];
        json_t *beat = json_pack("{si si sb ss sI sI}", "counter", look, "interval_ms",
                                 peers[_i].interval_ms, "left", look == 'L', "system",
                                 peers[_i].process == ELSEWHERE ? "another" : self.system, "pid",
                                 (json_int_t)self.pid, "started",
                                 (json_int_t)self.started + (peers[_i].process == ENDED));
        peer_observe(&peer, look == '-' ? NULL : beat, &self, 1000 * second);
        json_decref(beat);
    }
    ck_assert_int_eq(peer_state(&peer, 2000), peers[_i].state);
    ck_assert_int_eq(peer_is_gone(&peer, 2000), peers[_i].gone);
}
END_TEST

START_TEST(rounds_end_at_multiples_of_local_steps_and_at_epochs)
{
    const struct round_schedule schedule = {5, 1 + (size_t)_i % 7, 1, 1 + (size_t)_i / 7};
    size_t round = 0;
    for (size_t step = 1; step <= schedule.epochs * schedule.steps_per_epoch; step++) {
        const bool epoch_ends = step % schedule.steps_per_epoch == 0;
        if (!epoch_ends && step % schedule.local_steps != 0)
            continue;
        ck_assert_uint_eq(schedule_epoch_ended(&schedule, round),
                          epoch_ends ? step / schedule.steps_per_epoch : 0);
        ck_assert_uint_eq(schedule_first_step(&schedule, ++round), step);
    }
    ck_assert_uint_eq(schedule_rounds(&schedule), round);
}
END_TEST

START_TEST(clients_are_drawn_fairly_and_in_the_right_number)
{
    const struct config config = {.num_partitions = 10, .client_fraction = 0.3};
    double drawn[10] = {0};
    for (int64_t round = 0; round < 2000; round++) {
        bool sampled[10];
        int count = 0;
        sample_clients(&config, round, sampled);
        for (size_t id = 0; id < 10; id++) {
            count += sampled[id];
            drawn[id] += sampled[id] / 2000.0;
        }
        ck_assert_int_eq(count, 3);
    }
    for (size_t id = 0; id < 10; id++)
        ck_assert_double_eq_tol(drawn[id], 0.3, 0.04);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_round_closes_by_its_quorum, 0, COUNT_OF(quorums));
    tcase_add_loop_test(tests, liveness_follows_one_rule, 0, COUNT_OF(peers));
    tcase_add_loop_test(tests, rounds_end_at_multiples_of_local_steps_and_at_epochs, 0, 7 * 9);
    tcase_add_test(tests, clients_are_drawn_fairly_and_in_the_right_number);
}
