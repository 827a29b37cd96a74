package rig

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/net/dns/dnsmessage"
)

const serviceDomain = ".svc.cluster.local."

// startDNS stands in for the cluster's DNS. The activator looks up the autoscaler, and the
// autoscaler looks up a revision's Service before it scales to zero. That leads to the gateway.
func (r *Rig) startDNS(autoscalerIP string) error {
	resolvConf := filepath.Join(r.stateDir, "resolv.conf")
	if err := os.WriteFile(resolvConf, []byte("nameserver "+gatewayIP+"\n"), 0o600); err != nil {
		return err
	}
	if err := syscall.Mount(resolvConf, "/etc/resolv.conf", "", syscall.MS_BIND, ""); err != nil {
		return fmt.Errorf("mount a private /etc/resolv.conf: %w", err)
	}
	conn, err := net.ListenPacket("udp", gatewayIP+":53")
	if err != nil {
		return err
	}
	go func() {
		packet := make([]byte, 1500)
		for {
			n, from, err := conn.ReadFrom(packet)
			if err != nil {
				r.log.Print("DNS: ", err)
				return
			}
			reply, err := answerDNS(packet[:n], autoscalerIP)
			if err == nil {
				_, err = conn.WriteTo(reply, from)
			}
			if err != nil {
				r.log.Print("DNS: ", err)
			}
		}
	}()
	return nil
}

func answerDNS(query []byte, autoscalerIP string) ([]byte, error) {
	var message dnsmessage.Message
	if err := message.Unpack(query); err != nil {
		return nil, err
	}
	message.Response, message.Authoritative, message.Additionals = true, true, nil
	for _, question := range message.Questions {
		service, inCluster := strings.CutSuffix(question.Name.String(), serviceDomain)
		if !inCluster {
			message.RCode = dnsmessage.RCodeNameError
			continue
		}
		ip := gatewayIP
		if service == "autoscaler."+SystemNamespace {
			ip = autoscalerIP
		}
		if question.Type == dnsmessage.TypeA {
			message.Answers = append(message.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
				Body:   &dnsmessage.AResource{A: netip.MustParseAddr(ip).As4()},
			})
		}
	}
	return message.Pack()
}
