// Loaded before a server that has no setting for its address, to keep it on loopback.
import { Server } from "node:net";

const { listen } = Server.prototype;
Server.prototype.listen = function (port, ...rest) {
  // With a host, `listen` binds later. A caller that gives no callback may ask for the port at once.
  if (port === 0 && rest.length === 0) {
    this._listen2("127.0.0.1", 0, 4);
    return this;
  }
  return listen.call(this, port, "127.0.0.1", rest.at(-1));
};
