# Passes connections from the login host to a job's ports, which listen only on the node's loopback interface.
# It is in Perl because bash cannot listen, and it needs only what the smallest installation of Perl has.
#
# The arguments are the job's process, the port to listen on, and the job's ports. Standard input has a token.
# A client sends the line `TOKEN PORT`, and gets the line `ok` if something listens on that port.
use strict;
use Socket;

my ($job_process, $relay_port, @ports) = @ARGV;
my $max_connections = 256;
chomp(my $token = <STDIN>);

sub copy {
    my ($from, $to) = @_;
    while (sysread $from, my $bytes, 65536) {
        substr($bytes, 0, syswrite($to, $bytes) || return, '') while length $bytes;
    }
    shutdown $to, 1;
}

sub serve {
    my ($client) = @_;
    my $line = '';
    alarm 10;
    sysread $client, $line, 1, length $line or return until $line =~ /\n/ or length $line > 100;
    my ($port) = grep { $line eq "$token $_\n" } @ports or return;
    socket my $server, PF_INET, SOCK_STREAM, 0 or return;
    connect $server, sockaddr_in($port, INADDR_LOOPBACK) or return;
    alarm 0;

    setsockopt $_, Socket::IPPROTO_TCP(), Socket::TCP_NODELAY(), 1 for $client, $server;
    syswrite $client, "ok\n";
    my $other_direction = fork // return;
    return copy $client, $server unless $other_direction;
    copy $server, $client;
    waitpid $other_direction, 0;
}

socket my $listener, PF_INET, SOCK_STREAM, 0 or exit 1;
bind $listener, sockaddr_in($relay_port, INADDR_ANY) and listen $listener, SOMAXCONN or exit 1;
exit 0 if fork // exit 1;

my $connections = 0;
my $without_blocking = 1;
while (kill 0, $job_process) {
    vec(my $readable = '', fileno $listener, 1) = 1;
    select $readable, undef, undef, 2 or next;
    accept my $client, $listener or next;
    $connections-- while waitpid(-1, $without_blocking) > 0;
    next if $connections >= $max_connections;
    if (fork // next) {
        $connections++;
    } else {
        close $listener;
        serve $client;
        exit 0;
    }
}
