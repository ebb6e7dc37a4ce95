/* The parts of privacy/ that need no run. */
#include "privacy/masks.h"
#include "privacy/noise.h"
#include "run/names.h"
#include "run/stored_run.h"
#include "support.h"

static const struct secret seed = {{7}};

START_TEST(noise_is_normal_and_samples_are_binomial)
{
    enum { COUNT = 400000, EXAMPLES = 50, DRAWS = 8000 };
    static double values[COUNT];
    struct noise noise = {seed};
    double moments[5] = {0}, neighbours = 0, beyond_three = 0;
    noise_add(&noise, 2, values, COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        for (int power = 1; power <= 4; power++)
            moments[power] += pow(values[i] / 2, power) / COUNT;
        neighbours += values[i] * values[i ^ 1] / 4 / COUNT;
        beyond_three += fabs(values[i]) > 6;
    }
    /* Each tolerance is about four standard errors. */
    ck_assert_double_eq_tol(moments[1], 0, 0.0064);
    ck_assert_double_eq_tol(moments[2], 1, 0.009);
    ck_assert_double_eq_tol(moments[3], 0, 0.025);
    ck_assert_double_eq_tol(moments[4], 3, 0.062);
    ck_assert_double_eq_tol(neighbours, 0, 0.009);
    ck_assert_double_eq_tol(beyond_three, 0.0027 * COUNT, 132);

    double mean = 0, square = 0;
    for (size_t i = 0; i < DRAWS; i++) {
        const double size = (double)noise_sample(&noise, 0.2, (uint32_t[EXAMPLES]){0}, EXAMPLES);
        mean += size / DRAWS;
        square += size * size / DRAWS;
    }
    ck_assert_double_eq_tol(mean, 10, 0.13);
    ck_assert_double_eq_tol(square - mean * mean, 8, 0.51);
    ck_assert_uint_eq(noise_sample(&noise, 1, (uint32_t[EXAMPLES]){0}, EXAMPLES), EXAMPLES);
}
END_TEST

static bool recovers(const size_t *members, size_t count, size_t threshold)
{
    struct scalar shares[8], weights[8];
    for (size_t i = 0; i < count; i++)
        shares[i] = shamir_share(&seed, threshold, members[i]);
    shamir_weights(members, count, weights);
    return memcmp(shamir_combine(shares, weights, count).bytes, shamir_secret(&seed).bytes,
                  KEY_BYTES) == 0;
}

START_TEST(the_threshold_of_shares_gives_the_secret_and_fewer_do_not)
{
    for (unsigned chosen = 1; chosen < 1 << 6; chosen++) {
        size_t members[8], count = 0;
        for (size_t bit = 0; bit < 6; bit++)
            if (chosen >> bit & 1)
                members[count++] = 19 * bit;
        ck_assert_int_eq(recovers(members, count, 4), count >= 4);
    }
}
END_TEST

START_TEST(shares_open_only_for_their_member)
{
    const struct secret seeds[] = {{{1}}, {{2}}, {{3}}};
    const struct mask_keys keys[] = {mask_keys_of(&seeds[0]), mask_keys_of(&seeds[1])};
    struct sealed_shares sealed;
    struct shares shares;
    ck_assert(shares_seal((struct channel){&seeds[0], &keys[1], 0, 1}, 1, &sealed));
    ck_assert(!shares_open((struct channel){&seeds[2], &keys[0], 0, 1}, &sealed, &shares));
    ck_assert(!shares_open((struct channel){&seeds[0], &keys[1], 1, 0}, &sealed, &shares));
    ck_assert(shares_open((struct channel){&seeds[1], &keys[0], 0, 1}, &sealed, &shares));
    ck_assert(mask_secret_fits(shares.of[SELF_MASK], SELF_MASK, &keys[0]));
    ck_assert(mask_secret_fits(shares.of[PAIR_MASKS], PAIR_MASKS, &keys[0]));
    ck_assert(!mask_secret_fits(shares.of[SELF_MASK], PAIR_MASKS, &keys[0]));
    ck_assert(
        !shares_seal((struct channel){&seeds[0], &(struct mask_keys){{0}}, 0, 1}, 1, &sealed));
}
END_TEST

static struct hex key_of(uint8_t site)
{
    return hex_of(signing_keys_of(&(struct secret){{site}}).public.bytes);
}

static bool read_roster(struct roster *roster, const char *pattern)
{
    char text[1024] = "";
    for (; *pattern; pattern++)
        append_text(text, sizeof text, "%s",
                    *pattern == 'A' || *pattern == 'B' ? key_of((uint8_t)*pattern).text
                                                       : (char[]){*pattern, 0});
    write_file(scratch("roster"), text, strlen(text));
    return roster_read(roster, user_paths(), scratch("roster").text, &err);
}

START_TEST(a_roster_as_people_type_it_means_the_same)
{
    static const char *const spellings[] = {
        "0 A\n1 B\n2 B",
        "\xef\xbb\xbf"
        "0 A\r\n1 B\r\n2 B\r\n\r\n",
        "# sites\n2\tB\r1  B # north\n\n 0\xc2\xa0"
        "A \n",
        "1-2 B\n0 A\n",
        "A St Mary's\r\n1-2 B east # and its annex\n",
    };
    static const char *const mistakes[][2] = {
        {"", "no line for id 0"},
        {"0 A\n2 B\n", "no line for id 1"},
        {"0 A\n0 B\n", "line 2: id 0 is listed twice"},
        {"0\n", "expected an id"},
        {"A\nB\nA\n", "line 3: that key is listed twice"},
        {"A north\nB north\n", "two keys have the name north"},
        {"0 A0\n", "no public key"},
        {"0 A B\n", "1 to 40 bytes"},
        {"0-10000 A", "below 10000"},
        {"0 fedavg-secret-key:A", "secret key"},
    };
    struct roster clean, roster;
    MUST(read_roster(&clean, "0 A\n1 B\n2 B\n"));
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        MUST(read_roster(&roster, spellings[i]));
        ck_assert_str_eq(roster.hash.text, clean.hash.text);
        roster_release(&roster);
    }
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        MUST_FAIL(read_roster(&roster, mistakes[i][0]), mistakes[i][1]);
        roster_release(&roster);
    }
    roster_release(&clean);
}
END_TEST

enum { FILE_BYTES = 200000 };

static void overwrite_byte(const char *path, long at)
{
    FILE *file = fopen(path, "r+");
    ck_assert(file && fseek(file, at, SEEK_SET) == 0 && fputc('!', file) != EOF &&
              fclose(file) == 0);
}

/* It is written back to front, as a checkpoint's header is. */
static void publish_in_pieces(struct storage *storage, const char *name, const uint8_t *data)
{
    static const size_t cuts[] = {FILE_BYTES, 196608, 140000, 100, 0};
    struct output output;
    MUST(output_begin(&output, storage, name, &err));
    for (size_t i = 1; i < COUNT_OF(cuts); i++)
        MUST(output_write_at(&output, data + cuts[i], cuts[i - 1] - cuts[i], cuts[i], &err));
    MUST(output_finish(&output, true, PUT_REPLACE, &err));
}

static int64_t owned_by_second(const char *name)
{
    return author_of_file(name) == NOT_SIGNED ? NOT_SIGNED : 1;
}

START_TEST(a_file_is_checked_as_it_is_read_and_only_its_owner_can_sign_it)
{
    static uint8_t data[FILE_BYTES], found[FILE_BYTES];
    struct signer signer = {.run = "0123456789abcdef",
                            .keys = signing_keys_of(&(struct secret){{'A'}})};
    struct storage *storage = storage_open(scratch("run").text, true, &err);
    struct input input;
    MUST(storage && storage->type->make_folder(storage, SIGNATURES_FOLDER, &err) &&
         read_roster(&signer.roster, "0 A\n1 B"));
    attach_signer(&(struct run){storage, .signer = &signer});
    secret_stream(&seed, 0, data, sizeof data);
    data[150000] = 0;

    publish_in_pieces(storage, "model_0_0.safetensors", data);
    MUST(input_open(&input, storage, "model_0_0.safetensors", &err) &&
         input_read(&input, found, FILE_BYTES, 0, &err));
    ck_assert_mem_eq(found, data, FILE_BYTES);
    overwrite_byte(scratch("run/model_0_0.safetensors").text, 150000);
    MUST(input_read(&input, found, 70000, 10, &err));
    MUST_FAIL(input_read(&input, found, 1, 140000, &err), "has been altered");
    input_close(&input);

    publish_in_pieces(storage, "model_1_0.safetensors", data);
    MUST_FAIL(input_open(&input, storage, "model_1_0.safetensors", &err), "not the roster's");

    publish_in_pieces(storage, "model_combined_0.safetensors", data);
    signer.author_of = owned_by_second;
    MUST_FAIL(input_open(&input, storage, "model_combined_0.safetensors", &err),
              "that of worker 0");
    signer.author_of = author_of_file;
    signer.run[0] = '1';
    MUST_FAIL(input_open(&input, storage, "model_combined_0.safetensors", &err),
              "not the roster's");
    signer_release(&signer);
    storage_close(storage);
}
END_TEST

static void start(void)
{
    MUST(crypto_start(&err));
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, start, NULL);
    tcase_add_test(tests, noise_is_normal_and_samples_are_binomial);
    tcase_add_test(tests, the_threshold_of_shares_gives_the_secret_and_fewer_do_not);
    tcase_add_test(tests, shares_open_only_for_their_member);
    tcase_add_test(tests, a_roster_as_people_type_it_means_the_same);
    tcase_add_test(tests, a_file_is_checked_as_it_is_read_and_only_its_owner_can_sign_it);
}
