package trefoil;

import java.time.Duration;
import trefoil.bus.v1.Bus;

/** Turns what happens on a client's connections into events, and accounts for unanswered sends. */
final class Dispatcher implements Session.Listener {
  private static final Duration RESTORE_TICK = Duration.ofMillis(10);

  final Inbox inbox;
  final Holdings holdings;
  private long sent;
  private long confirmed;
  /** The first thing that went wrong with a send since the last flush. */
  private TrefoilException failure;
  private volatile boolean ended;

  Dispatcher(Options options) {
    inbox = new Inbox(options.eventBufferBytes);
    holdings = new Holdings(inbox, options.timeout);
  }

  /** False if the connection is over. */
  synchronized boolean send(Connection connection, Bus.Request.Builder request) {
    boolean taken = connection.send(request);
    sent += taken ? 1 : 0;
    return taken;
  }

  synchronized long sent() {
    return sent;
  }

  synchronized boolean hasUnconfirmed() {
    return sent > confirmed;
  }

  synchronized void confirm(long count) {
    confirmed = Math.max(confirmed, count);
  }

  synchronized void throwFailure() {
    TrefoilException first = failure;
    failure = null;
    if (first != null) {
      throw first.here();
    }
  }

  @Override
  public void pushed(Connection from, Bus.Response frame) {
    if (frame.hasData()) {
      inbox.addMessage(frame.getData(), from::mustReadOn);
    } else if (frame.hasNotice()) {
      Notice notice = new Notice(frame.getNotice());
      holdings.noticed(notice);
      if (notice.kind() != Notice.Kind.UNKNOWN || notice.endsSubscription()) {
        inbox.add(notice);
      }
    } else if (frame.hasErr() && hasUnconfirmed()) {
      TrefoilException refusal = TrefoilException.from(frame.getErr());
      fail(refusal);
      inbox.add(new Event.SendRefused(refusal));
    }
  }

  @Override
  public void requested() {
    inbox.wake();
  }

  @Override
  public void reconnected(Connection connection) {
    holdings.loseAll();
    while (!holdings.areSettled()) {
      tick(connection);
      if (ended || connection.awaitEnd(Deadline.after(RESTORE_TICK))) {
        return;
      }
    }
    inbox.add(new Event.ConnectionRestored(connection.address));
  }

  @Override
  public void tick(Connection connection) {
    holdings.claim(connection);
    inbox.wake();
  }

  @Override
  public synchronized void lost(TrefoilException reason) {
    if (hasUnconfirmed()) {
      String doubt = "up to %d messages may not have arrived: ".formatted(sent - confirmed);
      fail(new TrefoilException(reason.code(), doubt + reason.getMessage()));
      confirmed = sent;
    }
    inbox.add(new Event.ConnectionLost(reason));
  }

  @Override
  public void ended(TrefoilException reason) {
    ended = true;
    inbox.end(reason);
  }

  private synchronized void fail(TrefoilException why) {
    failure = failure == null ? why : failure;
  }
}
