/* The keys, requests and signatures are the examples in Amazon S3's API reference. */
#include "storage/bucket/request.h"
#include "storage/bucket/sigv4.h"
#include "support.h"

#define HOST "examplebucket.s3.amazonaws.com"
#define MOMENT "20130524T000000Z"
#define NO_BODY "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

static const struct example {
    const char *method, *url, *names, *signature;
    struct header headers[6];
} examples[] = {
    {"GET",
     "https://" HOST "/test.txt",
     "host;range;x-amz-content-sha256;x-amz-date",
     "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41",
     {{"host", HOST},
      {"range", "bytes=0-9"},
      {"x-amz-content-sha256", NO_BODY},
      {"x-amz-date", MOMENT}}},
    {"PUT",
     "https://" HOST "/test%24file.text",
     "date;host;x-amz-content-sha256;x-amz-date;x-amz-storage-class",
     "98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd",
     {{"date", "Fri, 24 May 2013 00:00:00 GMT"},
      {"host", HOST},
      {"x-amz-content-sha256", "44ce7dd67c959e0d3524ffac1771dfbba87d2b6b4b4e99e42034a8b803f8b072"},
      {"x-amz-date", MOMENT},
      {"x-amz-storage-class", "REDUCED_REDUNDANCY"}}},
    {"GET",
     "https://" HOST "/?lifecycle=",
     "host;x-amz-content-sha256;x-amz-date",
     "fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543",
     {{"host", HOST}, {"x-amz-content-sha256", NO_BODY}, {"x-amz-date", MOMENT}}},
    {"GET",
     "https://" HOST "/?max-keys=2&prefix=J",
     "host;x-amz-content-sha256;x-amz-date",
     "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7",
     {{"host", HOST}, {"x-amz-content-sha256", NO_BODY}, {"x-amz-date", MOMENT}}},
};

START_TEST(a_signature_is_the_published_one)
{
    static const struct keys keys = {"AKIAIOSFODNN7EXAMPLE",
                                     "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
    const struct example *example = &examples[_i];
    const struct http_request request = {example->method, example->url, example->headers};
    char *wanted = format_text(&err,
                               "AWS4-HMAC-SHA256 Credential=%s/20130524/us-east-1/s3/aws4_request, "
                               "SignedHeaders=%s, Signature=%s",
                               keys.id, example->names, example->signature),
         *found = sigv4_authorization(&request, &keys, "us-east-1", &err);
    ck_assert_str_eq(found, wanted);
    free(wanted);
    free(found);
}
END_TEST

START_TEST(a_checksum_is_the_big_endian_crc_in_base64)
{
    const struct name found = s3_checksum("123456789", 9); /* CRC-32's check value is CBF43926. */
    ck_assert_str_eq(found.text, "y/Q5Jg==");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_signature_is_the_published_one, 0, COUNT_OF(examples));
    tcase_add_test(tests, a_checksum_is_the_big_endian_crc_in_base64);
}
