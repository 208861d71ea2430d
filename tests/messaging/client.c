/* Publishes, subscribes and calls through libnats, and prints what came back. */
#include <nats/nats.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PATIENCE_MS 60000

static void check(natsStatus status)
{
	if (status == NATS_OK)
		return;
	fprintf(stderr, "%s\n", natsStatus_GetText(status));
	exit(EXIT_FAILURE);
}

int main(int argc, char **argv)
{
	float points[64] = {0};
	natsConnection *connection;
	natsOptions *options;
	natsSubscription *news;
	const char *code;
	natsMsg *message;

	check(natsOptions_Create(&options));
	check(natsOptions_SetURL(options, argc > 1 ? argv[1] : NATS_DEFAULT_URL));
	/* Two lost SYNs outlast the default of 2 s. */
	check(natsOptions_SetTimeout(options, PATIENCE_MS));
	check(natsConnection_Connect(&connection, options));
	natsOptions_Destroy(options);
	check(natsConnection_SubscribeSync(&news, connection, "news.*"));
	check(natsConnection_PublishString(connection, "news.today", "hello"));
	check(natsSubscription_NextMsg(&message, news, PATIENCE_MS));
	printf("message %s\n", natsMsg_GetData(message));
	natsMsg_Destroy(message);

	/* A constant's transform is all in the first bin. */
	for (int i = 0; i < 64; i += 2)
		points[i] = 1;
	check(natsConnection_Request(&message, connection, "onramp.call.fft", points,
	                             sizeof(points), PATIENCE_MS));
	memcpy(points, natsMsg_GetData(message), sizeof(points));
	printf("fft %g %g\n", points[0], points[2]);
	natsMsg_Destroy(message);

	check(natsConnection_RequestString(&message, connection, "onramp.call.none", "",
	                                   PATIENCE_MS));
	check(natsMsgHeader_Get(message, "Nats-Service-Error-Code", &code));
	printf("failure %s\n", code);
	natsMsg_Destroy(message);

	if (natsConnection_RequestString(&message, connection, "nobody", "", PATIENCE_MS) ==
	    NATS_NO_RESPONDERS)
		puts("no responders");
	natsSubscription_Destroy(news);
	natsConnection_Destroy(connection);
	return EXIT_SUCCESS;
}
