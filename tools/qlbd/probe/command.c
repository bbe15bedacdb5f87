// SPDX-License-Identifier: GPL-2.0-only
/* Passes when a program exits with status 0. It runs without a shell and without privilege. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probe.h"

#define NOBODY 65534
#define OUTPUT_MAX (1 << 20)
#define EXIT_NOT_RUN 127

struct command_probe {
	struct probe probe;		/* its fd is the pipe with the program's output */

	TAILQ_ENTRY(command_probe) in_queue;
	bool queued;

	struct process *process;	/* while it runs */
	size_t printed;
	char first_words[100];		/* of the output, to explain a failure */
};

/* A process that has been killed may take time to die, so it can outlive its probe. */
struct process {
	pid_t pid;			/* 0 if this place is free; also its process group's ID */
	struct event *exit;
	struct command_probe *command;	/* or NULL */
};

static struct process processes[COMMANDS_MAX];
static TAILQ_HEAD(, command_probe) queue = TAILQ_HEAD_INITIALIZER(queue);
static struct event *launcher;

static char *fill_placeholders(const struct probe *probe, const char *word)
{
	static const char *const placeholders[] = { CHECK_PLACEHOLDERS };
	struct text address = address_host_text(&probe->path.to);
	struct text port = text_format("%u", probe->path.to.port);
	const char *values[ARRAY_SIZE(placeholders)] = {
		address.s, port.s, probe->question.backend, probe->question.service
	};
	char *filled;
	size_t len;
	FILE *out = checked(open_memstream(&filled, &len));

	while (*word) {
		size_t i = 0;

		while (i < ARRAY_SIZE(values) &&
		       strncmp(word, placeholders[i], strlen(placeholders[i])))
			i++;
		if (i < ARRAY_SIZE(values)) {
			fputs(values[i], out);
			word += strlen(placeholders[i]);
		} else {
			fputc(*word++, out);
		}
	}
	fclose(out);
	return checked(filled);
}

static char **make_argv(const struct probe *probe)
{
	const struct check_settings *settings = probe->settings;
	char **argv = NULL;
	size_t argc = 0;

	for (size_t at = 0; at < settings->command_len; at += strlen(settings->command + at) + 1)
		*append(argv, argc) = fill_placeholders(probe, settings->command + at);
	*append(argv, argc) = NULL;
	return argv;
}

/*
 * The systemd unit gives qlbd CAP_NET_ADMIN as an ambient capability, which a program would
 * inherit. Emptying the permitted set empties the ambient one too. Root would get every
 * capability back at execve(), so a qlbd that runs as root changes the user as well.
 */
static int drop_privileges(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};

	if ((!getuid() || !geteuid()) &&
	    (setgroups(0, NULL) || setresgid(NOBODY, NOBODY, NOBODY) ||
	     setresuid(NOBODY, NOBODY, NOBODY)))
		return -1;
	return syscall(SYS_capset, &header, none) ?: prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}

/* Another thread may have held a lock at the fork, so nothing here allocates or uses stdio. */
static void become_program(char **argv, int output, pid_t parent)
{
	static char *const environment[] = { "PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
					     NULL };
	char message[200] = "cannot run it: ";
	sigset_t no_signals;

	sigemptyset(&no_signals);
	sigprocmask(SIG_SETMASK, &no_signals, NULL);
	signal(SIGPIPE, SIG_DFL);
	/* A change of user clears the signal for the parent's death, so that is set afterwards. */
	if (dup2(output, STDOUT_FILENO) >= 0 && dup2(output, STDERR_FILENO) >= 0 && setsid() >= 0 &&
	    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO) >= 0 &&
	    !close_range(STDERR_FILENO + 1, ~0U, 0) && !chdir("/") && !drop_privileges() &&
	    !prctl(PR_SET_PDEATHSIG, SIGKILL) && getppid() == parent)
		execve(argv[0], argv, environment);
	strcat(message, strerrordesc_np(errno));
	_exit(write(STDERR_FILENO, message, strlen(message)) < 0 ? EXIT_FAILURE : EXIT_NOT_RUN);
}

/* The process may not have made its group yet. Until it is reaped, nobody else can have its ID. */
static void kill_with_children(pid_t pid)
{
	kill(pid, SIGKILL);
	kill(-pid, SIGKILL);
}

static void read_output(int fd, short what, void *arg)
{
	struct command_probe *command = arg;
	char output[16384];
	ssize_t len = read(fd, output, sizeof(output));

	if (!len)
		event_del(command->probe.io);
	if (len <= 0)
		return;
	if (command->printed < sizeof(command->first_words) - 1)
		memcpy(command->first_words + command->printed, output,
		       MIN((size_t)len, sizeof(command->first_words) - 1 - command->printed));
	command->printed += len;
	/* Traffic ranks above deadlines, so endless output would hold up every other check. */
	if (command->printed > OUTPUT_MAX)
		probe_end(&command->probe, PROBE_FAILED, "it printed more than %d MiB",
			  OUTPUT_MAX >> 20);
}

static void judge(struct command_probe *command, int status)
{
	struct probe *probe = &command->probe;
	char *said = command->first_words;

	read_output(probe->fd, EV_READ, command);
	said[strcspn(said, "\r\n")] = '\0';
	for (char *c = said; *c; c++)
		if (!isprint((unsigned char)*c))
			*c = '?';
	if (WIFSIGNALED(status))
		probe_end(probe, PROBE_FAILED, "killed by signal %d", WTERMSIG(status));
	else if (WEXITSTATUS(status))
		probe_end(probe, PROBE_FAILED, "exit status %d%s%s", WEXITSTATUS(status),
			  *said ? ": " : "", said);
	else
		probe_pass(probe);
}

static void reap(int pidfd, short what, void *arg)
{
	struct process *process = arg;
	int status = W_EXITCODE(EXIT_NOT_RUN, 0);

	kill_with_children(process->pid);
	waitpid(process->pid, &status, 0);
	if (process->command) {
		process->command->process = NULL;
		judge(process->command, status);
	}
	loop_forget(process->exit);
	close(pidfd);
	*process = (struct process){};
	event_active(launcher, EV_TIMEOUT, 0);
}

/* Returns the child's ID, or -1 with errno set. */
static pid_t spawn(const struct probe *probe, int output)
{
	char **argv = make_argv(probe);
	pid_t parent = getpid(), pid = fork();

	if (!pid)
		become_program(argv, output, parent);
	for (char **word = argv; *word; word++)
		free(*word);
	free(argv);
	return pid;
}

static void launch(struct command_probe *command, struct process *process)
{
	struct probe *probe = &command->probe;
	int ends[2], pidfd;
	pid_t pid;

	if (pipe2(ends, O_CLOEXEC)) {
		probe_end_errno(probe, errno);
		return;
	}
	probe->fd = ends[0];
	fcntl(probe->fd, F_SETFL, O_NONBLOCK);
	pid = spawn(probe, ends[1]);
	pidfd = pid < 0 ? -1 : syscall(SYS_pidfd_open, pid, 0);
	if (pidfd < 0)
		probe_end(probe, PROBE_NOT_MADE, "cannot start a process: %m");
	close(ends[1]);

	if (pidfd >= 0) {
		*process = (struct process){ pid, loop_watch(pidfd, EV_READ, reap, process),
					     command };
		command->process = process;
		probe->io = loop_watch(probe->fd, EV_READ, read_output, command);
		loop_arm(probe->deadline, probe->settings->timeout_ms);
	} else if (pid > 0) {
		kill_with_children(pid);
		waitpid(pid, NULL, 0);
	}
}

static void leave_queue(struct command_probe *command)
{
	TAILQ_REMOVE(&queue, command, in_queue);
	command->queued = false;
}

static void launch_next(int fd, short what, void *arg)
{
	struct command_probe *command = TAILQ_FIRST(&queue);

	for_each(process, processes, command ? COMMANDS_MAX : 0) {
		if (process->pid)
			continue;
		leave_queue(command);
		launch(command, process);
		event_active(launcher, EV_TIMEOUT, 0);
		return;
	}
}

void command_probes_init(void)
{
	/*
	 * If whoever started qlbd ignored this signal, the kernel would discard the exit statuses.
	 */
	signal(SIGCHLD, SIG_DFL);
	launcher = loop_timer(LOOP_NEW_WORK, launch_next, NULL);
}

/* Waiting for a turn is not the backend's fault, so the timeout begins with the program. */
static void command_start(struct probe *probe)
{
	struct command_probe *command = (struct command_probe *)probe;

	probe->awaiting = "exit";
	event_del(probe->deadline);
	TAILQ_INSERT_TAIL(&queue, command, in_queue);
	command->queued = true;
	event_active(launcher, EV_TIMEOUT, 0);
}

static void command_release(struct probe *probe)
{
	struct command_probe *command = (struct command_probe *)probe;

	if (command->queued)
		leave_queue(command);
	if (command->process) {
		kill_with_children(command->process->pid);
		command->process->command = NULL;
	}
}

const struct probe_kind command_probe = {
	.size = sizeof(struct command_probe),
	.start = command_start,
	.release = command_release,
};
