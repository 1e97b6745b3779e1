/* Uses paths at the worst moments: in a signal handler, in children forked beside busy threads, and
 * in a thread that is being cancelled. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile sig_atomic_t signals;

static void use_paths(void)
{
    struct stat status;
    int fd = open("/sys/class/infiniband/softhca0/node_type", O_RDONLY);
    errno = EDOM;
    if (fd < 0 || stat("/dev/infiniband/uverbs0", &status) || access("/", R_OK) || errno != EDOM)
        _exit(10);
    if (!S_ISCHR(status.st_mode) || open("/sys/class/infiniband/none", O_RDONLY) >= 0 || errno != ENOENT)
        _exit(11);
    close(fd);
}

static void on_alarm(int number)
{
    int saved = errno;
    use_paths();
    if (write(STDOUT_FILENO, ".", 1) == 1)
        signals++;
    errno = saved;
}

static void *churn(void *unused)
{
    for (;;) {
        free(realpath("/sys/class/infiniband/softhca0", NULL));
        use_paths();
    }
    return unused;
}

int main(void)
{
    pthread_t thread;
    void *result;
    int status;
    pthread_create(&thread, NULL, churn, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    for (int forks = 0; forks < 50 || signals < 50; forks++) {
        if (!fork()) {
            use_paths();
            _exit(0);
        }
        if (wait(&status) < 0 || status)
            return 12;
    }
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    pthread_cancel(thread);
    pthread_join(thread, &result);
    return result != PTHREAD_CANCELED;
}
