/* The guest's service. It holds the GPUs as a model server does, and answers every request on port
 * 8000 with the version of the driver that it started on. It cannot start without that driver. */
#include <arpa/inet.h>
#include <nvml.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

int main(void) {
  char version[NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE];
  nvmlReturn_t error = nvmlInit_v2();
  if (error == NVML_SUCCESS) error = nvmlSystemGetDriverVersion(version, sizeof version);
  if (error != NVML_SUCCESS) {
    fprintf(stderr, "NVML failed with error %d\n", error);
    return 1;
  }

  const struct sockaddr_in address = {
      .sin_family = AF_INET, .sin_port = htons(8000), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
  if (bind(listener, (const struct sockaddr*)&address, sizeof address) || listen(listener, 8)) {
    perror("port 8000");
    return 1;
  }
  for (;;) {
    char request[4096];
    const int client = accept(listener, NULL, NULL);
    if (read(client, request, sizeof request) > 0)
      dprintf(client, "HTTP/1.0 200 OK\r\n\r\n%s", version);
    close(client);
  }
}
