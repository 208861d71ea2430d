/*
 * The xdp-lwip transport: the packet loop, on lwIP's raw API. It exists for comparison with our own
 * TCP, in experiments only. lwIP's state is global, so a process runs one such server at most.
 */
#include <lwip/init.h>
#include <lwip/ip4.h>
#include <lwip/priv/tcp_priv.h>
#include <net/ethernet.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/system.h"
#include "transport/xdp/xdp.h"

enum {
	/* Kept low, because lwIP searches a linked list for each segment's connection. */
	CONNECTIONS_MAX = 1000,
	FLOWS_MAX = 2 * CONNECTIONS_MAX,
	NEIGHBOURS = 1024,
};

struct lwip_flow {
	struct tcp_pcb *pcb; /* NULL once we have closed it, or lwIP has freed it */
	struct conn *conn;
	struct pbuf *unread;
	uint16_t own_port;
	bool peer_ended;
	bool is_broken;
	bool is_blocked;
	bool is_listed;
	TAILQ_ENTRY(lwip_flow) link; /* in `backlog` until accepted, then in `written` */
};

TAILQ_HEAD(lwip_flow_list, lwip_flow);

static struct lwip_state {
	struct packet_loop *packets;
	struct netif netif;
	struct tcp_pcb *listeners[STACK_PORTS_MAX];
	struct lwip_flow_list backlog;
	struct lwip_flow_list written;
	uint32_t flow_count;
	uint32_t now_ms;
	uint32_t timer_ms;
	/* The packet that lwIP is processing: lwIP's copy, and the original in our buffer. */
	const uint8_t *copy;
	const uint8_t *original;
	uint32_t packet_len;
	uint8_t own_mac[MAC_LEN];
	struct endpoint neighbours[NEIGHBOURS]; /* by the low bits of a peer's address */
} state;

static bool is_in_use;

static void notify_loop(const struct lwip_flow *flow, enum flow_event event)
{
	if (flow->conn)
		packet_loop_notify(state.packets, flow->conn, event);
}

static void release_pcb(struct lwip_flow *flow)
{
	struct tcp_pcb *pcb = flow->pcb;

	if (!pcb)
		return;
	flow->pcb = NULL;
	tcp_arg(pcb, NULL);
	tcp_recv(pcb, NULL);
	tcp_sent(pcb, NULL);
	tcp_err(pcb, NULL);
	tcp_close(pcb);
}

/* As under our own TCP, in-order bytes are parsed in the Ethernet frame that they came in. */
static uint32_t offer(const struct lwip_flow *flow, const struct pbuf *data)
{
	uintptr_t offset = (uintptr_t)data->payload - (uintptr_t)state.copy;

	if (!flow->conn || flow->unread || offset >= state.packet_len)
		return 0;
	return packet_loop_offer(state.packets, flow->conn, state.original + offset, data->len);
}

static err_t on_receive(void *argument, struct tcp_pcb *pcb, struct pbuf *data, err_t status)
{
	struct lwip_flow *flow = argument;
	uint32_t taken = data ? offer(flow, data) : 0;

	(void)status;
	if (taken) {
		tcp_recved(pcb, taken);
		data = pbuf_free_header(data, taken);
		if (!data)
			return ERR_OK;
	}
	if (!data)
		flow->peer_ended = true;
	else if (flow->unread)
		pbuf_cat(flow->unread, data);
	else
		flow->unread = data;
	/* lwIP frees a PCB in TIME-WAIT without a callback, so drop our pointer now. */
	if (!data && pcb->state != CLOSE_WAIT)
		release_pcb(flow);
	notify_loop(flow, FLOW_READABLE);
	return ERR_OK;
}

static err_t on_sent(void *argument, struct tcp_pcb *pcb, u16_t len)
{
	struct lwip_flow *flow = argument;

	(void)pcb;
	(void)len;
	if (flow->is_blocked)
		notify_loop(flow, FLOW_WRITABLE);
	flow->is_blocked = false;
	return ERR_OK;
}

static void on_error(void *argument, err_t status)
{
	struct lwip_flow *flow = argument;

	flow->pcb = NULL;
	flow->is_broken = status != ERR_CLSD;
	if (flow->is_broken)
		notify_loop(flow, FLOW_BROKEN);
}

static void set_keepalive(struct tcp_pcb *pcb, const struct keepalive *keepalive)
{
	if (!keepalive->idle_ms)
		return;
	ip_set_option(pcb, SOF_KEEPALIVE);
	pcb->keep_idle = keepalive->idle_ms;
	pcb->keep_intvl = keepalive->interval_ms;
	pcb->keep_cnt = keepalive->probes;
}

static err_t on_accept(void *argument, struct tcp_pcb *pcb, err_t status)
{
	struct lwip_flow *flow;

	(void)argument;
	if (status || state.flow_count == FLOWS_MAX || !(flow = calloc(1, sizeof(*flow))))
		return ERR_MEM;
	state.flow_count++;
	flow->pcb = pcb;
	flow->own_port = pcb->local_port;
	flow->is_listed = true;
	TAILQ_INSERT_TAIL(&state.backlog, flow, link);
	tcp_nagle_disable(pcb);
	set_keepalive(pcb, &state.packets->binding->config.keepalive);
	tcp_arg(pcb, flow);
	tcp_recv(pcb, on_receive);
	tcp_sent(pcb, on_sent);
	tcp_err(pcb, on_error);
	return ERR_OK;
}

static struct endpoint *neighbour_of(uint32_t ip)
{
	return &state.neighbours[ip % NEIGHBOURS];
}

static void find_next_hop(uint32_t ip)
{
	if (link_find_next_hop(&state.packets->link, ip, neighbour_of(ip)->mac))
		neighbour_of(ip)->ip = ip;
}

static err_t send_packet(struct netif *netif, struct pbuf *packet, const ip4_addr_t *to)
{
	struct ether_header header = {.ether_type = htons(ETHERTYPE_IP)};
	uint32_t ip = ntohl(to->addr);
	uint8_t *frame;

	(void)netif;
	if (neighbour_of(ip)->ip != ip)
		find_next_hop(ip);
	frame = rings_claim(&state.packets->rings);
	if (!frame)
		return ERR_MEM;
	memcpy(header.ether_dhost, neighbour_of(ip)->mac, MAC_LEN);
	memcpy(header.ether_shost, state.own_mac, MAC_LEN);
	memcpy(frame, &header, sizeof(header));
	pbuf_copy_partial(packet, frame + sizeof(header), packet->tot_len, 0);
	rings_send(&state.packets->rings, sizeof(header) + packet->tot_len);
	return ERR_OK;
}

/* lwIP sizes new connections' segments by the MTU, and fragments those of older connections. */
static void read_link(void)
{
	uint16_t mss = state.netif.mtu - PACKET_HEADERS_LEN;

	link_read(&state.packets->link, &mss, state.own_mac);
	state.netif.mtu = mss + PACKET_HEADERS_LEN;
}

/*
 * Records the sender's MAC if it is new. Also checks every SYN with our own parser, which can warn
 * about checksums that were left to an offload.
 */
static void look_at_sender(struct packet_loop *packets, const uint8_t *frame, uint32_t len)
{
	const struct ip_hdr *ip = (const void *)(frame + ETHERNET_HEADER_LEN);
	const struct tcp_hdr *tcp = (const void *)((const uint8_t *)ip + IPH_HL_BYTES(ip));
	struct endpoint *sender = neighbour_of(ntohl(ip->src.addr));
	struct segment segment;
	enum segment_fault fault;

	if (IPH_PROTO(ip) != IP_PROTO_TCP)
		return;
	if (TCPH_FLAGS(tcp) & TCP_SYN)
		read_link();
	else if (sender->ip == ntohl(ip->src.addr) &&
	         memcmp(sender->mac, frame + MAC_LEN, MAC_LEN) == 0)
		return;
	fault = segment_parse(&segment, frame, len);
	if (fault)
		binding_note_fault(packets, fault);
	else
		*sender = segment.from;
}

static void input(struct packet_loop *packets, const uint8_t *frame, uint32_t len, uint32_t hops)
{
	/* lwIP modifies a packet and may keep it, so lwIP gets a copy. */
	struct pbuf *packet = pbuf_alloc(PBUF_RAW, len - ETHERNET_HEADER_LEN, PBUF_RAM);

	(void)hops;
	if (!packet)
		return;
	look_at_sender(packets, frame, len);
	if (len == FRAME_ROOM)
		binding_note_fault(packets, SEGMENT_CUT_SHORT);
	state.original = frame + ETHERNET_HEADER_LEN;
	state.copy = memcpy(packet->payload, state.original, packet->len);
	state.packet_len = packet->len;
	ip4_input(packet, &state.netif);
	state.packet_len = 0;
}

/* An unanswered connection may be sending to a stale MAC or above the MTU, so read both again. */
static void check_silent_paths(void)
{
	for (const struct tcp_pcb *pcb = tcp_active_pcbs; pcb; pcb = pcb->next) {
		if (pcb->nrtx == 0 && pcb->persist_probe == 0 && pcb->keep_cnt_sent == 0)
			continue;
		read_link();
		find_next_hop(ntohl(ip_2_ip4(&pcb->remote_ip)->addr));
	}
}

static void tick(void *stack, uint32_t now_ms)
{
	(void)stack;
	state.now_ms = now_ms;
	if (now_ms - state.timer_ms < TCP_TMR_INTERVAL)
		return;
	state.timer_ms = now_ms;
	check_silent_paths();
	tcp_tmr();
}

static uint32_t wait_ms(void *stack)
{
	(void)stack;
	if (!tcp_active_pcbs && !tcp_tw_pcbs)
		return STACK_WAIT_FOREVER;
	return state.timer_ms + TCP_TMR_INTERVAL - state.now_ms;
}

static struct lwip_flow *take_first(struct lwip_flow_list *list)
{
	struct lwip_flow *flow = TAILQ_FIRST(list);

	if (flow) {
		TAILQ_REMOVE(list, flow, link);
		flow->is_listed = false;
	}
	return flow;
}

static bool flush(void *stack)
{
	const struct lwip_flow *flow;

	(void)stack;
	while ((flow = take_first(&state.written)))
		if (flow->pcb)
			tcp_output(flow->pcb);
	return true;
}

static bool has_backlog(void *stack)
{
	(void)stack;
	return !TAILQ_EMPTY(&state.backlog);
}

static void *accept_flow(void *stack, struct conn *conn, uint16_t *own_port)
{
	struct lwip_flow *flow = take_first(&state.backlog);

	(void)stack;
	flow->conn = conn;
	*own_port = flow->own_port;
	return flow;
}

static int read_flow(void *stack, void *handle, void *to, uint32_t room)
{
	struct lwip_flow *flow = handle;
	u16_t len;

	(void)stack;
	if (flow->is_broken)
		return -ECONNRESET;
	if (!flow->unread)
		return flow->peer_ended ? 0 : -EAGAIN;
	len = pbuf_copy_partial(flow->unread, to, min_u32(room, UINT16_MAX), 0);
	flow->unread = pbuf_free_header(flow->unread, len);
	if (flow->pcb)
		tcp_recved(flow->pcb, len);
	return len;
}

static int write_flow(void *stack, void *handle, const void *data, uint32_t len)
{
	struct lwip_flow *flow = handle;
	uint32_t part;

	(void)stack;
	if (!flow->pcb)
		return -EPIPE;
	part = min_u32(len, tcp_sndbuf(flow->pcb));
	if (part > 0 && tcp_write(flow->pcb, data, part, TCP_WRITE_FLAG_COPY))
		part = 0;
	flow->is_blocked = part < len;
	if (!flow->is_listed)
		TAILQ_INSERT_TAIL(&state.written, flow, link);
	flow->is_listed = true;
	return part ? (int)part : -EAGAIN;
}

static void shut_flow_down(void *stack, void *handle)
{
	const struct lwip_flow *flow = handle;

	(void)stack;
	if (flow->pcb)
		tcp_shutdown(flow->pcb, false, true);
}

static void close_flow(void *stack, void *handle)
{
	struct lwip_flow *flow = handle;

	(void)stack;
	release_pcb(flow);
	if (flow->is_listed)
		TAILQ_REMOVE(&state.written, flow, link);
	if (flow->unread)
		pbuf_free(flow->unread);
	state.flow_count--;
	free(flow);
}

static void stop_listening(void *stack)
{
	struct lwip_flow *flow;

	for (size_t i = 0; i < STACK_PORTS_MAX; i++) {
		if (state.listeners[i])
			tcp_close(state.listeners[i]);
		state.listeners[i] = NULL;
	}
	while ((flow = take_first(&state.backlog)))
		close_flow(stack, flow);
}

static bool is_closing(void *stack, bool give_up)
{
	(void)stack;
	while (give_up && tcp_active_pcbs)
		tcp_abort(tcp_active_pcbs);
	for (const struct tcp_pcb *pcb = tcp_active_pcbs; pcb; pcb = pcb->next)
		if (pcb->unsent || pcb->unacked)
			return true;
	return false;
}

static err_t set_up_netif(struct netif *netif)
{
	netif->output = send_packet;
	netif->mtu = state.packets->binding->config.mss + PACKET_HEADERS_LEN;
	return ERR_OK;
}

static struct tcp_pcb *listen_on(uint16_t port)
{
	struct tcp_pcb *pcb = tcp_new();

	if (!pcb || tcp_bind(pcb, IP4_ADDR_ANY, port) || !(pcb = tcp_listen(pcb)))
		return NULL;
	tcp_accept(pcb, on_accept);
	return pcb;
}

static int open_stack(struct packet_loop *packets, struct error *error)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const struct stack_config *config = &packets->binding->config;
	const ip4_addr_t own = {htonl(config->own.ip)};

	if (__atomic_exchange_n(&is_in_use, true, __ATOMIC_ACQUIRE))
		return error_set(error, -EBUSY, "a process can run only one xdp-lwip server");
	pthread_once(&once, lwip_init);
	state = (struct lwip_state){.packets = packets};
	memcpy(state.own_mac, config->own.mac, MAC_LEN);
	packets->stack = &state;
	TAILQ_INIT(&state.backlog);
	TAILQ_INIT(&state.written);
	netif_add(&state.netif, &own, IP4_ADDR_ANY4, IP4_ADDR_ANY4, NULL, set_up_netif, ip4_input);
	netif_set_default(&state.netif);
	netif_set_link_up(&state.netif);
	netif_set_up(&state.netif);
	for (size_t i = 0; i < STACK_PORTS_MAX; i++)
		if (config->ports[i] && !(state.listeners[i] = listen_on(config->ports[i])))
			return error_system(error, -ENOMEM, "listen on lwIP");
	return 0;
}

static void close_stack(struct packet_loop *packets)
{
	stop_listening(packets->stack);
	is_closing(packets->stack, true);
	while (tcp_tw_pcbs)
		tcp_abort(tcp_tw_pcbs);
	netif_remove(&state.netif);
	__atomic_store_n(&is_in_use, false, __ATOMIC_RELEASE);
}

static const struct tcp_driver driver = {
	.connections_max = CONNECTIONS_MAX,
	.queues_max = 1,
	.open = open_stack,
	.close = close_stack,
	.tick = tick,
	.wait_ms = wait_ms,
	.input = input,
	.flush = flush,
	.stop_listening = stop_listening,
	.is_closing = is_closing,
	.has_backlog = has_backlog,
	.accept = accept_flow,
	.read = read_flow,
	.write = write_flow,
	.shutdown = shut_flow_down,
	.close_flow = close_flow,
};

static int open_binding(struct binding *binding, struct error *error)
{
	return binding_open(binding, &driver, error);
}

const struct transport xdp_lwip_transport = PACKET_TRANSPORT("xdp-lwip", open_binding);
