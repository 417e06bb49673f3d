package trefoil;

import java.io.IOException;
import java.net.SocketTimeoutException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import trefoil.bus.v1.Bus;

/** One connection to one broker: a thread that reads, one that writes, and the open requests. */
final class Connection {
  /** How much longer than the largest message a request may be. */
  private static final int FRAME_MARGIN_BYTES = 64 << 10;
  private static final int READ_MARGIN_BYTES = 4 << 20;
  /** The broker takes up to 6 s to write what it owes. */
  private static final Duration GOODBYE_PATIENCE = Duration.ofSeconds(7);

  final String address;
  private final Frames frames;
  private final Bus.Shakehand terms;
  private final Outbox outbox = new Outbox();
  private final Map<Long, Answer> unanswered = new LinkedHashMap<>();
  /** Lists of topics whose last frame is still to come. */
  private final Map<Long, Bus.Topics.Builder> partial = new HashMap<>();
  private long lastId;
  private volatile TrefoilException reason;
  private boolean ended;

  /** Is called on the reading thread, in order with pushed frames. One argument is null. */
  interface Answer {
    void accept(Bus.Response response, TrefoilException failure);
  }

  /** Takes the frames that answer no request. */
  interface Receiver {
    void pushed(Bus.Response frame);
  }

  Connection(Dialer.Accepted accepted) {
    address = accepted.address();
    frames = accepted.frames();
    terms = accepted.terms();
  }

  static void spawn(String name, Runnable work) {
    Thread thread = new Thread(work, name);
    thread.setDaemon(true);
    thread.start();
  }

  void start(Duration timeout, Receiver receiver) {
    spawn("trefoil-reader", () -> read(receiver));
    spawn("trefoil-writer", () -> write(timeout));
  }

  long maxDataBytes() {
    return Integer.toUnsignedLong(terms.getMaxDataBytes());
  }

  /** A broker ignores fields that it does not know, so their use has to be refused here. */
  void requireIf(boolean isUsed, String feature) {
    if (isUsed && !terms.getFeaturesList().contains(feature)) {
      throw new TrefoilException(ErrorCode.NOT_ALLOWED, address + " lacks the feature " + feature);
    }
  }

  void awaitRoom(Deadline deadline) {
    outbox.awaitRoom(deadline);
  }

  /** Sends a request that has no answer. False if the connection is over. */
  boolean send(Bus.Request.Builder request) {
    byte[] frame = request.build().toByteArray();
    // The broker would close the connection.
    if (frame.length > maxDataBytes() + FRAME_MARGIN_BYTES) {
      throw new TrefoilException(
          ErrorCode.LIMIT_EXCEEDED,
          "the request has %d bytes, and the broker takes messages of up to %d"
              .formatted(frame.length, maxDataBytes()));
    }
    return outbox.add(frame);
  }

  /** False if the connection is over. Otherwise {@code answer} is called exactly once. */
  synchronized boolean request(Bus.Request.Builder request, Answer answer) {
    if (!send(request.setId(++lastId))) {
      return false;
    }
    unanswered.put(lastId, answer);
    return true;
  }

  /** An answer that completes {@code future}. */
  static Answer completing(CompletableFuture<Bus.Response> future) {
    return (response, failure) -> {
      if (failure == null) {
        future.complete(response);
      } else {
        future.completeExceptionally(failure);
      }
    };
  }

  /** Whether somebody waits for an answer, or for the end of the connection. */
  synchronized boolean mustReadOn() {
    return !unanswered.isEmpty() || outbox.isClosed();
  }

  /** Whether it has ended and every answer has been given, by the deadline. */
  synchronized boolean awaitEnd(Deadline deadline) {
    while (!ended) {
      if (!deadline.await(this)) {
        return false;
      }
    }
    return true;
  }

  /** Why it is over, or null. */
  TrefoilException reason() {
    return reason;
  }

  /** Lets the broker serve what was sent, and then ends. */
  void close() {
    send(Bus.Request.newBuilder().setGoodbye(Bus.Goodbye.getDefaultInstance()));
    outbox.close();
    try {
      awaitEnd(Deadline.after(GOODBYE_PATIENCE));
    } finally {
      frames.close();
    }
  }

  private void write(Duration timeout) {
    try {
      for (var batch = outbox.take(timeout); !batch.isEmpty(); batch = outbox.take(timeout)) {
        frames.write(batch);
      }
    } catch (IOException e) {
      // The reader finds the same break, after the frames that have arrived.
      outbox.close();
    }
  }

  private void read(Receiver receiver) {
    String cause = "its answers could not be handled";
    Bus.Response lastWord = null;
    try {
      while (true) {
        Bus.Response frame = frames.read(maxDataBytes() + READ_MARGIN_BYTES);
        lastWord = frame.getId() == 0 && frame.hasErr() ? frame : null;
        if (frame.getId() != 0) {
          answer(frame);
        } else {
          receiver.pushed(frame);
        }
      }
    } catch (SocketTimeoutException e) {
      cause = "it has gone silent";
    } catch (IOException e) {
      cause = e.getMessage();
      if (lastWord != null) {
        cause += ", after saying: " + lastWord.getErr().getDescription();
      }
    } finally {
      end(new TrefoilException(ErrorCode.CONNECTION_LOST, "lost " + address + ": " + cause));
    }
  }

  private void answer(Bus.Response frame) {
    Bus.Response whole = frame;
    if (frame.getTopics().getMore() || partial.containsKey(frame.getId())) {
      Bus.Topics.Builder topics =
          partial.computeIfAbsent(frame.getId(), id -> Bus.Topics.newBuilder());
      topics.addAllTopics(frame.getTopics().getTopicsList());
      if (frame.getTopics().getMore()) {
        return;
      }
      partial.remove(frame.getId());
      whole = frame.hasTopics() ? frame.toBuilder().setTopics(topics).build() : frame;
    }
    Answer answer;
    synchronized (this) {
      answer = unanswered.remove(frame.getId());
    }
    if (answer != null && whole.hasErr()) {
      answer.accept(null, TrefoilException.from(whole.getErr()));
    } else if (answer != null) {
      answer.accept(whole, null);
    }
  }

  private void end(TrefoilException why) {
    reason = why;
    outbox.close();
    List<Answer> orphans;
    synchronized (this) {
      orphans = new ArrayList<>(unanswered.values());
      unanswered.clear();
    }
    orphans.forEach(answer -> answer.accept(null, why));
    synchronized (this) {
      ended = true;
      notifyAll();
    }
    frames.close();
  }
}
