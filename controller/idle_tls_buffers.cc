// OpenSSL keeps 33 KiB of buffers for each connection unless it is told to free them while it is
// idle, and gRPC has no setting for that. So the linker sends gRPC's call here.
#include <openssl/ssl.h>

extern "C" SSL* __real_SSL_new(SSL_CTX* context);

extern "C" SSL* __wrap_SSL_new(SSL_CTX* context) {
  SSL* const connection = __real_SSL_new(context);
  if (connection != nullptr) SSL_set_mode(connection, SSL_MODE_RELEASE_BUFFERS);
  return connection;
}
