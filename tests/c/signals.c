/* Prints a line for each SIGINT, SIGUSR1 and SIGHUP, and how many there were at SIGTERM. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(void)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGUSR1);
	sigaddset(&set, SIGHUP);
	sigaddset(&set, SIGTERM);
	sigprocmask(SIG_BLOCK, &set, NULL);
	setlinebuf(stdout);
	printf("ready %d\n", getpid());

	int count = 0, number;
	while (sigwait(&set, &number) == 0 && number != SIGTERM)
		printf("signal #%d was %d\n", ++count, number);
	printf("total %d\n", count);
	return 0;
}
