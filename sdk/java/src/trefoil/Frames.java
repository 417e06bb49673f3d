package trefoil;

import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.Socket;
import trefoil.bus.v1.Bus;

/** Frames on a socket: a 4-byte length, and then one protobuf message. */
final class Frames {
  private static final int BUFFER_BYTES = 64 << 10;

  private final Socket tcp;
  private final DataInputStream in;
  private final DataOutputStream out;

  /** {@code socket} is {@code tcp} itself, or TLS on top of it. */
  Frames(Socket tcp, Socket socket) throws IOException {
    this.tcp = tcp;
    in = new DataInputStream(new BufferedInputStream(socket.getInputStream(), BUFFER_BYTES));
    out = new DataOutputStream(new BufferedOutputStream(socket.getOutputStream(), BUFFER_BYTES));
  }

  Bus.Response read(long maxBytes) throws IOException {
    try {
      int length = in.readInt();
      if (length < 0 || length > maxBytes) {
        throw new IOException("its answer is not in the Trefoil protocol");
      }
      byte[] frame = new byte[length];
      in.readFully(frame);
      return Bus.Response.parseFrom(frame);
    } catch (EOFException e) {
      throw new IOException("it closed the connection", e);
    }
  }

  void write(Iterable<byte[]> frames) throws IOException {
    for (byte[] frame : frames) {
      out.writeInt(frame.length);
      out.write(frame);
    }
    out.flush();
  }

  void close() {
    try {
      // Closing TLS would wait for a write that a silent broker holds up.
      tcp.close();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
