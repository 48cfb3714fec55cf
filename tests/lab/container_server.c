/* server --port N: loads the driver's library, and answers each request with $RELEASE and $MARK. */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char* Variable(const char* name) { return getenv(name) == NULL ? "" : getenv(name); }

/* A container's first process gets only the signals that it handles. */
static void Stop(int number) { _exit(number != SIGTERM); }

int main(int count, char** words) {
  if (count != 3 || dlopen("libcuda.so.1", RTLD_NOW) == NULL) return 1;
  signal(SIGTERM, Stop);
  signal(SIGPIPE, SIG_IGN);
  const int on = 1, server = socket(AF_INET, SOCK_STREAM, 0);
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(words[2]))};
  setsockopt(server, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (bind(server, (struct sockaddr*)&address, sizeof address) != 0 || listen(server, 16) != 0)
    return 2;
  for (;;) {
    char line[4096];
    FILE* client = fdopen(accept(server, NULL, NULL), "r");
    while (fgets(line, sizeof line, client) != NULL && line[0] != '\r') continue;
    dprintf(fileno(client), "HTTP/1.0 200 OK\r\n\r\n%s %s", Variable("RELEASE"), Variable("MARK"));
    fclose(client);
  }
}
