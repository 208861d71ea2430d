/*
 * Keep-alives (RFC 9293, 3.8.4). A peer can vanish without a FIN or a reset, and an idle flow
 * would never notice. So a peer that has been silent for long is probed, and given up if it answers
 * none of the probes.
 *
 * An arriving segment only notes the time. The timer finds out later whether it has fired early.
 */
#include <errno.h>

#include "netstack/tcp/flow.h"

void keepalive_start(struct stack *stack, struct flow *flow)
{
	keepalive_hear(stack, flow);
	if (stack->config.keepalive.idle_ms)
		timer_start(stack, flow, TIMER_KEEPALIVE, stack->config.keepalive.idle_ms);
}

/* Retransmissions, window probes and an orphan's lifetime each have a limit of their own. */
static bool is_watched_otherwise(const struct flow *flow)
{
	return timer_runs(flow, TIMER_RETRANSMIT) || timer_runs(flow, TIMER_PERSIST) ||
	       timer_runs(flow, TIMER_END);
}

void keepalive_expire(struct stack *stack, struct flow *flow)
{
	const struct keepalive *keepalive = &stack->config.keepalive;
	uint32_t silent_ms = stack->now_ms - flow->heard_ms;

	if (silent_ms < keepalive->idle_ms) {
		timer_start(stack, flow, TIMER_KEEPALIVE, keepalive->idle_ms - silent_ms);
	} else if (is_watched_otherwise(flow)) {
		timer_start(stack, flow, TIMER_KEEPALIVE, keepalive->interval_ms);
	} else if (flow->unanswered_keepalives == keepalive->probes) {
		flow_abort(stack, flow, ETIMEDOUT);
	} else {
		path_on_silence(stack, flow, flow->unanswered_keepalives++);
		stack->counters.keepalive_probes += send_empty_probe(stack, flow);
		timer_start(stack, flow, TIMER_KEEPALIVE, keepalive->interval_ms);
	}
}
