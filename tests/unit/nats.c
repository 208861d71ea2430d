/* However a NATS client's bytes are cut up, and with or without fast paths, it hears the same. */
#include <stdio.h>
#include <stdlib.h>

#include "base/random.h"
#include "base/system.h"
#include "nats_bed.h"

static const char *const lines[] = {
	"CONNECT {\"verbose\":false,\"headers\":true,\"no_responders\":true}\r\n",
	"connect {\"verbose\":true}\n",
	"PING\r\n",
	"PONG\r\n",
	"SUB a.* 1\r\n",
	"SUB > q  2\r\n",
	"SUB a.b q 3\r\n",
	"SUB a..b 4\r\n",
	"UNSUB 1 2\r\n",
	"UNSUB 2\r\n",
	"PUB a.b 7\r\nPING\r\n.\r\n",
	"PUB c a.r 0\r\n\r\n",
	"HPUB a.b a.r 12 14\r\nNATS/1.0\r\n\r\nhi\r\n",
	"PUB onramp.call.echo a.r 4\r\ncall\r\n",
};

/* The last line of an input. */
static const char *const endings[] = {
	"PING\r\n", "PUB a 2\r\nabc\r\n", "PUB a\r\n",
	"PUN\r\n",  "PUB a 5\r\nab",      "-ERR x\r\nPING\r\n",
};

static struct span draw_input(char *text, uint64_t seed)
{
	size_t len = sprintf(text, "%s", lines[0]);

	for (int i = 0; i < 25; i++)
		len += sprintf(text + len, "%s", lines[random_next(&seed) % ARRAY_LEN(lines)]);
	sprintf(text + len, "%s", endings[seed % ARRAY_LEN(endings)]);
	return span_of(text);
}

static void check_every_cut(struct nats_bed *nats, struct span input, uint32_t step)
{
	struct span whole = nats_bed_run(nats, input, input.len, input.len, true);

	whole.start = memcpy(malloc(whole.len), whole.start, whole.len);
	for (uint32_t cut = 1; cut < input.len; cut += step) {
		assert_true(span_equals(nats_bed_run(nats, input, cut, input.len, true), whole));
		assert_true(span_equals(nats_bed_run(nats, input, cut, cut, cut % 2), whole));
	}
	free((char *)whole.start);
}

static void a_cut_at_any_byte_changes_nothing(void **state)
{
	struct nats_bed *nats = nats_bed_open();
	char text[4096];

	(void)state;
	for (uint64_t seed = 1; seed <= 24; seed++)
		check_every_cut(nats, draw_input(text, seed), 1);
	nats_bed_close(nats);
}

static void nor_does_it_for_long_lines_long_payloads_and_waiting_calls(void **state)
{
	struct nats_bed *nats = nats_bed_open();
	static char text[1 << 17];
	size_t len = sprintf(text, "SUB > 1\r\nPUB %04080d 40000\r\n%040000d\r\n", 1, 2);
	struct span heard;

	(void)state;
	for (int i = 0; i < 70; i++)
		len += sprintf(text + len, "PUB onramp.call.echo r 2\r\n%02d\r\n", i);
	sprintf(text + len, "SUB %05000d 2\r\n", 3);
	check_every_cut(nats, span_of(text), 997);
	heard = nats_bed_run(nats, span_of(text), 1, 1, true);
	assert_non_null(memmem(heard.start, heard.len, "MSG r 1 2\r\n69\r\n", 15));
	assert_non_null(memmem(heard.start, heard.len, "control line", 12));
	nats_bed_close(nats);
}

int run_nats_tests(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_cut_at_any_byte_changes_nothing),
		cmocka_unit_test(nor_does_it_for_long_lines_long_payloads_and_waiting_calls),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
