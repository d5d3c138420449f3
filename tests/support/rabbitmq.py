"""A real RabbitMQ, on loopback, with a plain port and one for TLS."""

from tests.support import debian
from tests.support.processes import Processes, clean_environment, free_port, is_listening, kill
from tests.support.waiting import until

# Erlang's schedulers would otherwise spin while they wait, on the cores that the other tests need.
_ERLANG_FLAGS = "+sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}"


class RabbitMQ(Processes):
    def __init__(self, folder, authority):
        folder /= "rabbitmq"
        folder.mkdir()
        self._program, erlang = debian.rabbitmq(folder)
        self.port, self.tls_port, mapper_port = free_port(), free_port(), free_port()
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}//"
        authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(pem := folder / "server.pem")
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\nlisteners.ssl.1 = 127.0.0.1:{self.tls_port}\n"
            f"ssl_options.certfile = {pem}\nssl_options.keyfile = {pem}\nssl_options.verify = verify_none\n"
        )
        own = {
            "HOME": folder,
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": mapper_port,
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": free_port(),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": _ERLANG_FLAGS,
            "RABBITMQ_CONFIG_FILE": folder / "rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": folder / "plugins",
            "RABBITMQ_MNESIA_BASE": folder / "data",
            "RABBITMQ_LOG_BASE": folder,
            "RABBITMQ_LOGS": "-",
        }
        super().__init__(folder, clean_environment() | erlang | {name: str(value) for name, value in own.items()})
        # Erlang would start this port mapper as a daemon, which outlives the test.
        mapper = self.spawn("env", "epmd")
        until(lambda: is_listening(mapper, mapper_port))
        self.start()

    def start(self):
        self._server = self.spawn(self._program)
        until(lambda: all(is_listening(self._server, port) for port in (self.port, self.tls_port)), 120)

    def kill(self):
        kill(self._server)
