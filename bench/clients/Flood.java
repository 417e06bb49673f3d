import java.time.Duration;
import java.util.Arrays;
import java.util.concurrent.Semaphore;
import trefoil.Client;
import trefoil.Message;
import trefoil.Payload;

/** One run of bench/libraries in Java: Flood WAY ADDRESS SIZE BATCH WARM_UP SECONDS. */
final class Flood {
  private static final String TOPIC = "bench";

  private final byte[][] payloads;
  /** At most two batches are unread, so that the broker drops none. */
  private final Semaphore room = new Semaphore(2);

  private Flood(int size, int batch) {
    payloads = new byte[batch][size];
    for (int number = 0; number < batch; number++) {
      Arrays.fill(payloads[number], (byte) number);
    }
  }

  public static void main(String[] args) throws InterruptedException {
    Flood flood = new Flood(Integer.parseInt(args[2]), Integer.parseInt(args[3]));
    Client reader = Client.connect(args[1]);
    try (Client writer = Client.connect(args[1])) {
      writer.declare(TOPIC);
      reader.subscribe(TOPIC);
      Thread reading = new Thread(() -> flood.read(reader));
      reading.setDaemon(true);
      reading.setUncaughtExceptionHandler(
          (thread, failure) -> {
            failure.printStackTrace();
            System.exit(1);
          });
      reading.start();
      flood.write(writer, Double.parseDouble(args[4]));
      System.out.println(flood.write(writer, Double.parseDouble(args[5])));
    }
  }

  private void read(Client reader) {
    while (true) {
      for (byte[] due : payloads) {
        byte[] data = ((Message) reader.take()).payload().data();
        if (data.length != due.length || data[0] != due[0]) {
          throw new IllegalStateException("a message is lost or damaged");
        }
      }
      room.release();
    }
  }

  private String write(Client writer, double seconds) throws InterruptedException {
    final Duration cpuBefore = cpuTime();
    long began = System.nanoTime();
    long sent = 0;
    for (; System.nanoTime() - began < seconds * 1e9; sent += payloads.length) {
      room.acquire();
      for (byte[] payload : payloads) {
        writer.send(TOPIC, Payload.of(payload));
      }
      writer.flush();
    }
    room.acquire(2);
    room.release(2);
    double elapsed = (System.nanoTime() - began) / 1e9;
    double cpu = cpuTime().minus(cpuBefore).toNanos() / 1e9;
    return "{\"messages\": %s, \"seconds\": %s, \"cpu_seconds\": %s}".formatted(sent, elapsed, cpu);
  }

  private static Duration cpuTime() {
    return ProcessHandle.current().info().totalCpuDuration().orElseThrow();
  }
}
